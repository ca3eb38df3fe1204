package com.example;

import io.lanceindexer.testing.IndexAssertions;
import io.lanceindexer.testing.LanceExtension;
import io.lanceindexer.testing.TempTable;
import org.apache.arrow.memory.RootAllocator;
import org.apache.arrow.vector.BigIntVector;
import org.apache.arrow.vector.VectorSchemaRoot;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;

@ExtendWith(LanceExtension.class)
class IndexIdsTest {
  @Test
  void theIndexEqualsAScan(TempTable table) {
    try (RootAllocator allocator = new RootAllocator();
        BigIntVector ids = new BigIntVector("id", allocator)) {
      for (int row = 0; row < 100; row++) {
        ids.setSafe(row, row * 37L % 101);
      }
      ids.setValueCount(100);
      table.append(VectorSchemaRoot.of(ids), 3);
    }

    IndexIds.main(new String[] {table.uri()});

    IndexAssertions.assertEqualsScan(table.settings(), "by_id");
  }
}
