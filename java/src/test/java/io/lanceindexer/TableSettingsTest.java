package io.lanceindexer;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.nio.file.Path;
import org.junit.jupiter.api.Test;

class TableSettingsTest {
  @Test
  void onlyARelativePathIsRewritten() {
    for (String path : new String[] {"t.lance", "a b/t:1.lance"}) {
      assertThat(TableSettings.of(path).uri()).isEqualTo(Path.of(path).toAbsolutePath().toString());
    }
    for (String uri : new String[] {"/t.lance", "s3+ddb://b/t", "file:/t", ""}) {
      assertThat(TableSettings.of(uri).uri()).isEqualTo(uri);
    }
  }

  @Test
  void workersShareHalfOfTheBudgetUnlessToldOtherwise() {
    TableSettings settings = TableSettings.of("/t").memoryBudget(800 << 20).workers(4);
    assertThat(settings.taskMemoryBudget(5 << 20).taskMemoryBudget()).isEqualTo(5 << 20);
    assertThat(settings.taskMemoryBudget()).isEqualTo(100 << 20);
    assertThatThrownBy(() -> settings.memoryBudget(512)).isInstanceOf(InvalidInputException.class);
  }
}
