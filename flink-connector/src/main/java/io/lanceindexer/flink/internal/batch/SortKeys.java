package io.lanceindexer.flink.internal.batch;

import io.lanceindexer.DistributedIndexBuilder;
import io.lanceindexer.Plan;
import java.io.IOException;
import java.util.List;
import java.util.function.Consumer;
import org.apache.arrow.memory.BufferAllocator;
import org.apache.arrow.memory.RootAllocator;
import org.apache.arrow.vector.BigIntVector;
import org.apache.arrow.vector.FieldVector;
import org.apache.arrow.vector.VarBinaryVector;
import org.apache.arrow.vector.VectorSchemaRoot;
import org.apache.arrow.vector.ipc.ArrowReader;

/**
 * Packs a key and its row address into a string that sorts as the pair must. Flink sorts by one
 * field, and compares the bytes of an array as signed, but the chars of a string as unsigned.
 *
 * <p>A string is a flag that puts nulls first, the key, and the address. Numbers take a char for
 * each byte. A key of bytes takes each byte plus one, and then a zero, so that a prefix sorts
 * first.
 */
final class SortKeys {
  private static final char NULL = 0;
  private static final char PRESENT = 1;
  private static final int PARTITION_CHARS = 3;

  private SortKeys() {}

  /** Gives each row of a split to {@code keys}. */
  static void scan(DistributedIndexBuilder table, Plan plan, int split, Consumer<String> keys)
      throws IOException {
    try (BufferAllocator allocator = new RootAllocator();
        ArrowReader reader = table.scanKeys(plan, split, allocator)) {
      while (reader.loadNextBatch()) {
        pack(reader.getVectorSchemaRoot(), keys);
      }
    }
  }

  static void pack(VectorSchemaRoot batch, Consumer<String> packed) {
    FieldVector keys = batch.getVector(0);
    BigIntVector addresses = (BigIntVector) batch.getVector(1);
    StringBuilder text = new StringBuilder();
    for (int row = 0; row < batch.getRowCount(); row++) {
      text.setLength(0);
      if (keys.isNull(row)) {
        text.append(NULL);
      } else if (keys instanceof BigIntVector) {
        append(text.append(PRESENT), ((BigIntVector) keys).get(row) ^ Long.MIN_VALUE, Long.BYTES);
      } else {
        text.append(PRESENT);
        for (byte value : ((VarBinaryVector) keys).get(row)) {
          text.append((char) (Byte.toUnsignedInt(value) + 1));
        }
        text.append((char) 0);
      }
      append(text, addresses.get(row), Long.BYTES);
      packed.accept(text.toString());
    }
  }

  /** Puts a partition before a packed key. */
  static String in(int partition, String key) {
    StringBuilder text = new StringBuilder(PARTITION_CHARS + key.length());
    append(text, partition, PARTITION_CHARS);
    return text.append(key).toString();
  }

  static int partition(String row) {
    return (int) number(row, 0, PARTITION_CHARS);
  }

  /** Fills {@code batch} with the keys and addresses of what {@link #in} gave. */
  static void unpack(List<String> rows, VectorSchemaRoot batch) {
    batch.allocateNew();
    FieldVector keys = batch.getVector(0);
    BigIntVector addresses = (BigIntVector) batch.getVector(1);
    int keyStart = PARTITION_CHARS + 1;
    int index = 0;
    for (String row : rows) {
      int addressStart = row.length() - Long.BYTES;
      if (row.charAt(PARTITION_CHARS) == NULL) {
        keys.setNull(index);
      } else if (keys instanceof BigIntVector) {
        ((BigIntVector) keys).setSafe(index, number(row, keyStart, Long.BYTES) ^ Long.MIN_VALUE);
      } else {
        byte[] key = new byte[addressStart - 1 - keyStart];
        for (int i = 0; i < key.length; i++) {
          key[i] = (byte) (row.charAt(keyStart + i) - 1);
        }
        ((VarBinaryVector) keys).setSafe(index, key);
      }
      addresses.setSafe(index++, number(row, addressStart, Long.BYTES));
    }
    batch.setRowCount(rows.size());
  }

  private static void append(StringBuilder text, long number, int bytes) {
    for (int shift = (bytes - 1) * Byte.SIZE; shift >= 0; shift -= Byte.SIZE) {
      text.append((char) ((number >>> shift) & 0xFF));
    }
  }

  private static long number(String text, int start, int bytes) {
    long number = 0;
    for (int i = start; i < start + bytes; i++) {
      number = (number << Byte.SIZE) | text.charAt(i);
    }
    return number;
  }
}
