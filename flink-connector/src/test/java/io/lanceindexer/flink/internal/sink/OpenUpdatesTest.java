package io.lanceindexer.flink.internal.sink;

import static org.assertj.core.api.Assertions.assertThat;

import java.util.List;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.streaming.util.KeyedOneInputStreamOperatorTestHarness;
import org.apache.flink.table.data.GenericRowData;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.runtime.typeutils.RowDataSerializer;
import org.apache.flink.table.types.logical.BigIntType;
import org.apache.flink.table.types.logical.RowType;
import org.apache.flink.types.RowKind;
import org.junit.jupiter.api.Test;

class OpenUpdatesTest {
  @Test
  void aLoneHalfIsDeletedOnceAtTheFirstBarrierHalfAMinuteAfterItsOwn() throws Exception {
    RowType type = RowType.of(new BigIntType());
    PrimaryKey key = new PrimaryKey(type, type.getFieldNames());
    var operator =
        new KeyedOneInputStreamOperatorTestHarness<Integer, RowData, RowData>(
            new OpenUpdates(key), row -> key.identity(row).hashCode(), Types.INT);
    operator.setup(new RowDataSerializer(type));
    operator.open();
    operator.processElement(GenericRowData.ofKind(RowKind.UPDATE_BEFORE, 1L), 0);
    operator.processElement(GenericRowData.ofKind(RowKind.UPDATE_BEFORE, 2L), 0);

    for (long millis : List.of(60_000L, 61_000L, 89_999L)) {
      operator.setProcessingTime(millis);
      operator.prepareSnapshotPreBarrier(millis);
    }
    assertThat(operator.getOutput()).isEmpty();
    operator.processElement(GenericRowData.ofKind(RowKind.UPDATE_AFTER, 1L), 0);
    for (long millis : List.of(90_000L, 200_000L)) {
      operator.setProcessingTime(millis);
      operator.prepareSnapshotPreBarrier(millis);
      assertThat(operator.extractOutputValues()).hasToString("[+U(1), -D(2)]");
    }
    assertThat(operator.numKeyedStateEntries()).isZero();
    operator.close();
  }
}
