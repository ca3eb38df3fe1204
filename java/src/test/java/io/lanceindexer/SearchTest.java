package io.lanceindexer;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import io.lanceindexer.internal.engine.Driver;
import io.lanceindexer.internal.engine.FirstRound;
import io.lanceindexer.internal.engine.Progress;
import io.lanceindexer.internal.engine.Round;
import io.lanceindexer.internal.engine.Task;
import io.lanceindexer.internal.engine.ThreadPoolEngine;
import io.lanceindexer.internal.engine.Worker;
import io.lanceindexer.internal.query.Queries;
import io.lanceindexer.internal.query.ReadPlan;
import io.lanceindexer.testing.LanceExtension;
import io.lanceindexer.testing.Pylance;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.ObjectInputStream;
import java.io.ObjectOutputStream;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.OptionalLong;
import java.util.stream.Collectors;
import org.apache.arrow.memory.RootAllocator;
import org.apache.arrow.vector.VectorSchemaRoot;
import org.apache.arrow.vector.ipc.ArrowReader;
import org.apache.arrow.vector.types.pojo.ArrowType;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.api.io.TempDir;

@Tag("arrow")
@ExtendWith(LanceExtension.class)
class SearchTest {
  private static final Search FOXES = Search.text("words", "fox").select("id", "text").limit(3);

  private static TableSettings settings;

  private final RootAllocator allocator = new RootAllocator();
  private DistributedIndexBuilder table;

  /** Row `i` has the vector (i, 0), and the text "fox" with `i % 100` other words. */
  @BeforeAll
  static void writeTable(@TempDir Path folder) {
    settings = TableSettings.of(folder.resolve("foxes.lance").toString()).workers(4);
    Pylance.run(
        String.join(
            "\n",
            "rows = pa.table({",
            "    'id': pa.array(range(400), pa.uint16()),",
            "    'text': ['fox' + ' hen' * (i % 100) for i in range(400)],",
            "    'vector': pa.array([[i, 0] for i in range(400)], pa.list_(pa.float32(), 2))})",
            "lance.write_dataset(rows, sys.argv[1], max_rows_per_file=100)"),
        settings.uri());
    try (DistributedIndexBuilder builder = settings.open()) {
      builder.execute(Tables.BY_ID);
      builder.execute(IndexConfig.of("words", "text", "fts").option("num_segments", 4));
      builder.execute(
          IndexConfig.of("near", "vector", "ivf_flat")
              .option("num_segments", 2)
              .option("num_partitions", 1));
    }
  }

  @BeforeEach
  void open() {
    table = settings.open();
  }

  @AfterEach
  void nothingIsLeftAllocated() {
    table.close();
    allocator.close();
  }

  /** Reads and closes a reader. Each row is its first `columns` values, joined by bars. */
  private static List<String> rows(ArrowReader reader, int columns) throws IOException {
    List<String> rows = new ArrayList<>();
    try (reader) {
      while (reader.loadNextBatch()) {
        VectorSchemaRoot batch = reader.getVectorSchemaRoot();
        for (int row = 0; row < batch.getRowCount(); row++) {
          int at = row;
          rows.add(
              batch.getFieldVectors().stream()
                  .limit(columns)
                  .map(column -> column.getObject(at))
                  .map(
                      value ->
                          String.valueOf(value instanceof Character ? (int) (char) value : value))
                  .collect(Collectors.joining("|")));
        }
      }
    }
    return rows;
  }

  @SuppressWarnings("unchecked")
  private static <T> T sent(T value) throws IOException, ClassNotFoundException {
    ByteArrayOutputStream bytes = new ByteArrayOutputStream();
    try (ObjectOutputStream out = new ObjectOutputStream(bytes)) {
      out.writeObject(value);
    }
    return (T) new ObjectInputStream(new ByteArrayInputStream(bytes.toByteArray())).readObject();
  }

  @Test
  void aHybridSearchFusesRanksAndPagesThem() throws Exception {
    // The words rank 0, 100, 200 and 300 first, and the vector 100, 101, 99 and 102.
    Search hybrid =
        sent(
            FOXES.andVector("near", new float[] {100.25f, 0}).option("candidates", 4).select("id"));

    assertThat(rows(table.search(hybrid, allocator), 1)).containsExactly("100", "0", "101");
    assertThat(rows(table.search(hybrid.offset(2).limit(2), allocator), 1))
        .containsExactly("101", "99");
    assertThat(table.searchAsJson(hybrid).get(1))
        .contains("\"_distance\":null", "\"_relevance_score\":0.01639");
    assertThatThrownBy(() -> hybrid.offset(-1)).isInstanceOf(InvalidInputException.class);
    assertThatThrownBy(() -> FOXES.andVector("near", List.of(Double.NaN, 0)))
        .isInstanceOf(InvalidInputException.class);
  }

  @Test
  void stagesOnAnotherBuilderFindWhatOneCallFinds() throws Exception {
    Worker driver = Worker.of(table);
    Round round = driver.advance(sent(FirstRound.ofSearch(sent(FOXES).toString())), List.of());
    List<byte[]> results = new ArrayList<>();
    Round searching = round;
    try (DistributedIndexBuilder worker = sent(settings.indexCacheSize(0)).open()) {
      for (String name : List.of("gather statistics", "search")) {
        assertThat(round.name()).isEqualTo(name);
        assertThat(round.tasks()).hasSize(4);
        results.clear();
        for (Task task : round.tasks()) {
          results.add(0, Worker.of(worker).run(sent(round), sent(task)));
        }
        searching = round;
        round = driver.advance(round, results);
      }
    }

    assertThat(rows(table.search(FOXES, allocator), 2))
        .containsExactly("0|fox", "100|fox", "200|fox");
    assertThat(rows(driver.finishQuery(round, allocator), 3))
        .isEqualTo(rows(table.search(FOXES, allocator), 3));
    Round hitsOf = searching;
    assertThatThrownBy(
            () -> driver.finishQuery(driver.advance(hitsOf, results.subList(1, 4)), allocator))
        .isInstanceOf(InvalidInputException.class);
    assertThatThrownBy(() -> driver.advance(hitsOf, List.of(Queries.of(table).pin())))
        .hasMessageContaining("table version");
  }

  @Test
  void aJoinGivesEachVectorItsNeighbours() throws IOException {
    Search near = Search.neighbours("near").select("id").limit(2);

    assertThat(rows(table.joinNeighbours(near, new double[][] {{199.5, 0}, {0, 2}}, allocator), 3))
        .containsExactly("0|199|0.25", "0|200|0.25", "1|0|4.0", "1|1|5.0");
    assertThat(
            rows(table.joinNeighbours(near, new double[][] {{0, 0}}, new long[] {0}, allocator), 2))
        .containsExactly("0|1", "0|2");
    assertThatThrownBy(() -> table.joinNeighbours(near, List.of("red fox"), allocator))
        .hasMessageContaining("takes a vector");
    assertThat(rows(table.joinNeighbours(near, new double[0][], allocator), 3)).isEmpty();
    assertThatThrownBy(() -> table.joinNeighbours(near, new double[][] {{1}, {1, 2, 3}}, allocator))
        .isInstanceOf(InvalidInputException.class)
        .hasMessageContaining("dimension 1");
  }

  @Test
  void rowsComeAsJsonLines() {
    Search search = Search.vector("near", new float[] {1, 3}).filter("id < 1");

    assertThat(table.searchAsJson(search))
        .containsExactly("{\"id\":0,\"text\":\"fox\",\"vector\":[0.0,0.0],\"_distance\":10.0}");
    assertThatThrownBy(() -> Search.vector("near", new float[] {Float.NaN, 0}))
        .isInstanceOf(InvalidInputException.class);
  }

  @Test
  void connectorsGetPortableTypes() throws IOException {
    Worker worker = Worker.of(table);
    Driver driver = new Driver(worker, new ThreadPoolEngine(worker, 2, 0), Progress.NONE);
    try (ArrowReader own = table.search(FOXES, allocator);
        ArrowReader portable =
            driver.run(
                FirstRound.ofSearch(FOXES.toString()),
                last -> worker.finishQuery(last, allocator))) {
      assertThat(own.getVectorSchemaRoot().getSchema().findField("id").getType())
          .isEqualTo(new ArrowType.Int(16, false));
      assertThat(portable.getVectorSchemaRoot().getSchema().findField("id").getType())
          .isEqualTo(new ArrowType.Int(32, true));
    }
  }

  @Test
  void aReadVisitsOnlyTheFragmentsThatCanMatch() throws Exception {
    Queries queries = Queries.of(table);
    byte[] version = queries.pin();
    String some = "{\"in\": [[\"id\"], [{\"integer\": 101}, {\"integer\": 102}]]}";
    String tooDeep = "{\"not\":".repeat(200) + some + "}".repeat(200);
    assertThat(queries.canPush(version, List.of(tooDeep, "{\"is_null\": [\"vector\"]}", some)))
        .containsExactly(false, false, true);

    List<String> columns = List.of("text", "id", "vector");
    ReadPlan plan = sent(queries.planRead(version, columns, List.of(some), OptionalLong.empty()));

    assertThat(plan.indexes()).containsExactly("by_id");
    assertThat(List.of(plan.taskCount(), plan.fragments(), plan.tableFragments()))
        .containsExactly(1, 1, 4);
    assertThat(queries.countRows(plan, 0)).isEqualTo(2);
    assertThat(rows(queries.readRows(plan, 0, allocator), 2))
        .containsExactly("fox hen|101", "fox hen hen|102");
  }

  @Test
  void aRunOfRowsFromWithinABatchKeepsItsStrings() throws IOException {
    Queries queries = Queries.of(table);
    List<String> filter = List.of("{\"starts_with\": [[\"text\"], \"fox hen hen\"]}");
    ReadPlan plan = queries.planRead(queries.pin(), List.of("text"), filter, OptionalLong.of(2));

    assertThat(rows(queries.readRows(plan, 0, allocator), 1))
        .containsExactly("fox hen hen", "fox hen hen hen");
  }
}
