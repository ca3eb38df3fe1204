package io.lanceindexer.flink.jobs;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.lanceindexer.IndexConfig;
import io.lanceindexer.flink.LanceSink;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.channels.FileChannel;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import org.apache.arrow.memory.BufferAllocator;
import org.apache.arrow.memory.RootAllocator;
import org.apache.arrow.vector.FieldVector;
import org.apache.arrow.vector.Float4Vector;
import org.apache.arrow.vector.TimeStampVector;
import org.apache.arrow.vector.VarCharVector;
import org.apache.arrow.vector.VectorSchemaRoot;
import org.apache.arrow.vector.complex.FixedSizeListVector;
import org.apache.arrow.vector.ipc.ArrowReader;
import org.apache.arrow.vector.ipc.ArrowStreamReader;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.table.data.GenericArrayData;
import org.apache.flink.table.data.GenericRowData;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.data.StringData;
import org.apache.flink.table.data.TimestampData;
import org.apache.flink.table.runtime.typeutils.InternalTypeInfo;
import org.apache.flink.table.runtime.typeutils.RowDataSerializer;
import org.apache.flink.table.types.logical.RowType;
import org.apache.flink.table.types.logical.utils.LogicalTypeParser;
import org.apache.flink.util.Collector;

/**
 * Times jobs that write rows which are in memory, as stock Lance's are when it is timed.
 *
 * <p>The arguments are an Arrow stream file and its Flink type. Each line of the input is the path
 * of an empty table, and optionally an index's column and type, apart by tabs. Each answer is the
 * job's seconds.
 */
public final class TimeSink {
  private static final List<List<RowData>> BATCHES = new ArrayList<>();

  private TimeSink() {}

  public static void main(String[] arguments) throws Exception {
    RowType type = (RowType) LogicalTypeParser.parse(arguments[1], TimeSink.class.getClassLoader());
    BATCHES.addAll(load(Path.of(arguments[0]), new RowDataSerializer(type)));
    BufferedReader requests = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    for (String line = requests.readLine(); line != null; line = requests.readLine()) {
      String[] request = line.split("\t", -1);
      LanceSink sink = LanceSink.to(request[0], type);
      if (request.length > 1) {
        sink.index(IndexConfig.of("i", request[1], request[2]));
      }
      System.out.println(run(sink, InternalTypeInfo.of(type)) / 1000.0);
    }
  }

  static Configuration loopback() {
    Configuration loopback = new Configuration();
    for (String key :
        List.of("jobmanager.bind-host", "taskmanager.bind-host", "rest.bind-address")) {
      loopback.setString(key, "127.0.0.1");
    }
    loopback.setString("rest.bind-port", "0");
    return loopback;
  }

  private static long run(LanceSink sink, TypeInformation<RowData> type) throws Exception {
    StreamExecutionEnvironment environment =
        StreamExecutionEnvironment.createLocalEnvironment(
            Runtime.getRuntime().availableProcessors(), loopback());
    environment.getConfig().enableObjectReuse();
    environment.enableCheckpointing(Duration.ofSeconds(1).toMillis());
    sink.attach(
        environment
            .fromSequence(0, BATCHES.size() - 1L)
            .flatMap(
                (Long batch, Collector<RowData> out) ->
                    BATCHES.get(batch.intValue()).forEach(out::collect),
                type));
    return environment.execute().getNetRuntime();
  }

  /** Keeps the rows in the binary form in which Flink's own operators pass them on. */
  static List<List<RowData>> load(Path file, RowDataSerializer serializer) throws IOException {
    List<List<RowData>> batches = new ArrayList<>();
    try (BufferAllocator allocator = new RootAllocator();
        ArrowReader reader = new ArrowStreamReader(FileChannel.open(file), allocator)) {
      VectorSchemaRoot batch = reader.getVectorSchemaRoot();
      GenericRowData row = new GenericRowData(batch.getFieldVectors().size());
      while (reader.loadNextBatch()) {
        List<RowData> rows = new ArrayList<>(batch.getRowCount());
        for (int index = 0; index < batch.getRowCount(); index++) {
          for (int column = 0; column < row.getArity(); column++) {
            row.setField(column, value(batch.getVector(column), index));
          }
          rows.add(serializer.toBinaryRow(row).copy());
        }
        batches.add(rows);
      }
    }
    return batches;
  }

  private static Object value(FieldVector vector, int index) {
    if (vector instanceof VarCharVector) {
      return StringData.fromBytes(((VarCharVector) vector).get(index));
    }
    if (vector instanceof TimeStampVector) {
      long micros = ((TimeStampVector) vector).get(index);
      return TimestampData.fromEpochMillis(micros / 1000, (int) (micros % 1000) * 1000);
    }
    if (vector instanceof FixedSizeListVector) {
      FixedSizeListVector list = (FixedSizeListVector) vector;
      float[] floats = new float[list.getListSize()];
      for (int i = 0; i < floats.length; i++) {
        floats[i] = ((Float4Vector) list.getDataVector()).get(index * floats.length + i);
      }
      return new GenericArrayData(floats);
    }
    return vector.getObject(index);
  }
}
