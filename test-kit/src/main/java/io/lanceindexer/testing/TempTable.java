package io.lanceindexer.testing;

import io.lanceindexer.InvalidInputException;
import io.lanceindexer.TableSettings;
import io.lanceindexer.internal.append.AppendTable;
import io.lanceindexer.internal.append.FragmentWriter;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.UUID;
import org.apache.arrow.vector.FieldVector;
import org.apache.arrow.vector.VectorSchemaRoot;
import org.apache.arrow.vector.ipc.ArrowReader;
import org.apache.arrow.vector.ipc.ArrowStreamWriter;
import org.apache.arrow.vector.types.pojo.Field;
import org.apache.arrow.vector.util.TransferPair;

/**
 * A Lance table in a temporary folder, from {@link LanceExtension}. The first append creates it,
 * unless the code under test has.
 */
public final class TempTable {
  private final Path path;

  TempTable(Path path) {
    this.path = path;
  }

  /** The table's absolute path. */
  public String uri() {
    return path.toString();
  }

  /** Default settings for the table. */
  public TableSettings settings() {
    return TableSettings.of(uri());
  }

  /**
   * Appends rows in one version, cut evenly into {@code fragments} fragments, but none empty. The
   * caller still owns the vectors.
   */
  public void append(VectorSchemaRoot rows, int fragments) {
    if (fragments < 1) {
      throw new InvalidInputException("fragments must be at least 1, not " + fragments);
    }
    List<byte[]> streams = new ArrayList<>();
    long count = rows.getRowCount();
    long pieces = Math.min(fragments, count);
    for (long piece = 0; piece < pieces; piece++) {
      int from = (int) (count * piece / pieces);
      int to = (int) (count * (piece + 1) / pieces);
      try (VectorSchemaRoot slice = slice(rows, from, to - from)) {
        streams.add(stream(slice, /* withRows= */ true));
      }
    }
    commit(stream(rows, /* withRows= */ false), streams);
  }

  /** Appends a reader's rows in one version, a fragment for each batch. It is left open. */
  public void append(ArrowReader batches) {
    try {
      VectorSchemaRoot batch = batches.getVectorSchemaRoot();
      byte[] schema = stream(batch, /* withRows= */ false);
      List<byte[]> streams = new ArrayList<>();
      while (batches.loadNextBatch()) {
        if (batch.getRowCount() > 0) {
          streams.add(stream(batch, /* withRows= */ true));
        }
      }
      commit(schema, streams);
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  @Override
  public String toString() {
    return uri();
  }

  private void commit(byte[] schema, List<byte[]> fragments) {
    try (AppendTable table = new AppendTable(settings())) {
      table.createIfMissing(schema);
      List<byte[]> parts = new ArrayList<>();
      for (byte[] fragment : fragments) {
        try (FragmentWriter writer = table.newWriter(schema)) {
          writer.write(fragment, fragment.length);
          parts.add(writer.finish());
        }
      }
      if (!parts.isEmpty()) {
        table.commit(UUID.randomUUID(), 1, parts);
      }
    }
  }

  /** Arrow's own {@code slice} may return the caller's root, which must not be closed here. */
  private static VectorSchemaRoot slice(VectorSchemaRoot rows, int from, int length) {
    List<FieldVector> columns = new ArrayList<>();
    for (FieldVector column : rows.getFieldVectors()) {
      TransferPair pair = column.getTransferPair(column.getAllocator());
      pair.splitAndTransfer(from, length);
      columns.add((FieldVector) pair.getTo());
    }
    return new VectorSchemaRoot(rows.getSchema(), columns, length);
  }

  private static byte[] stream(VectorSchemaRoot rows, boolean withRows) {
    rows.getSchema().getFields().forEach(TempTable::refuseDictionaries);
    ByteArrayOutputStream bytes = new ByteArrayOutputStream();
    try (ArrowStreamWriter writer = new ArrowStreamWriter(rows, null, bytes)) {
      writer.start();
      if (withRows) {
        writer.writeBatch();
      }
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
    return bytes.toByteArray();
  }

  private static void refuseDictionaries(Field field) {
    if (field.getDictionary() != null) {
      throw new InvalidInputException(
          "column " + field.getName() + " is dictionary-encoded: decode it before the append");
    }
    field.getChildren().forEach(TempTable::refuseDictionaries);
  }
}
