package io.lanceindexer.testing;

import static org.assertj.core.api.Assertions.assertThat;

import java.nio.file.Path;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.platform.launcher.listeners.TestExecutionSummary;

class ManualTest {
  @Test
  void theExampleCompilesAndPasses(@TempDir Path folder) throws Exception {
    for (Example example : Manual.examples("java", folder, "docs/testing.md")) {
      ClassLoader classes = JavaExamples.compile("EventsTest", example.code(), folder);

      TestExecutionSummary outcome = LanceExtensionTest.run(classes.loadClass("EventsTest"));

      assertThat(outcome.getFailures()).extracting(failure -> failure.getException()).isEmpty();
      assertThat(outcome.getTestsSucceededCount()).isPositive();
    }
  }
}
