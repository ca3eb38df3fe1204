package io.lanceindexer.testing;

import static org.assertj.core.api.Assertions.assertThat;
import static org.junit.platform.engine.discovery.DiscoverySelectors.selectClass;

import io.lanceindexer.DistributedIndexBuilder;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.platform.launcher.core.LauncherDiscoveryRequestBuilder;
import org.junit.platform.launcher.core.LauncherFactory;
import org.junit.platform.launcher.listeners.SummaryGeneratingListener;
import org.junit.platform.launcher.listeners.TestExecutionSummary;

class LanceExtensionTest {
  @ExtendWith(LanceExtension.class)
  static class Specimen {
    static final List<Path> FOLDERS = new ArrayList<>();
    static DistributedIndexBuilder shared;
    static DistributedIndexBuilder leaked;

    private static DistributedIndexBuilder open(TempTable table) {
      Rows.append(table, 0, 1, 1);
      FOLDERS.add(Path.of(table.uri()).getParent());
      return table.settings().open();
    }

    @BeforeAll
    static void openShared(TempTable table) {
      shared = open(table);
    }

    @AfterAll
    static void closeAll() {
      shared.close();
      leaked.close();
    }

    @Test
    void closes(TempTable first, TempTable second) {
      open(first).close();
      open(second).close();
      assertThat(shared.list()).isEmpty();
    }

    @Test
    void leaks(TempTable table) {
      leaked = open(table);
      assertThat(shared.list()).isEmpty();
    }
  }

  static TestExecutionSummary run(Class<?> tests) {
    SummaryGeneratingListener listener = new SummaryGeneratingListener();
    LauncherFactory.create()
        .execute(
            LauncherDiscoveryRequestBuilder.request().selectors(selectClass(tests)).build(),
            listener);
    return listener.getSummary();
  }

  @Test
  void onlyTheTestThatLeaksFailsAndEveryTableIsDeleted() {
    TestExecutionSummary outcome = run(Specimen.class);

    assertThat(outcome.getTestsSucceededCount()).isEqualTo(1);
    assertThat(outcome.getFailures())
        .singleElement()
        .satisfies(
            failure -> {
              assertThat(failure.getTestIdentifier().getDisplayName()).startsWith("leaks");
              assertThat(failure.getException()).hasMessageContaining("open native handles");
            });
    assertThat(Specimen.FOLDERS)
        .hasSize(4)
        .doesNotHaveDuplicates()
        .allSatisfy(folder -> assertThat(folder).doesNotExist());
  }
}
