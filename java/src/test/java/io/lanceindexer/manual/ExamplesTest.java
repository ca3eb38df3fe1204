package io.lanceindexer.manual;

import io.lanceindexer.DistributedIndexBuilder;
import io.lanceindexer.testing.Example;
import io.lanceindexer.testing.JavaExamples;
import io.lanceindexer.testing.LanceExtension;
import io.lanceindexer.testing.Manual;
import java.nio.file.Path;
import java.util.List;
import org.apache.arrow.memory.RootAllocator;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.api.io.TempDir;

@ExtendWith(LanceExtension.class)
class ExamplesTest {
  @Test
  void theJavaExamplesCompileAndLeaveRightIndexes(@TempDir Path folder) throws Exception {
    List<Example> examples =
        Manual.examples(
            "java", folder, "README.md#Java", "docs/java.md", "docs/search.md", "docs/tuning.md");
    JavaExamples compiled =
        new JavaExamples(
            examples,
            folder,
            "DistributedIndexBuilder table, BufferAllocator allocator",
            "org.apache.arrow.memory.BufferAllocator",
            "org.apache.arrow.vector.ipc.ArrowReader");

    for (Example example : examples) {
      example.writeTables();
      try (RootAllocator allocator = new RootAllocator();
          DistributedIndexBuilder table = example.tables().get(0).open()) {
        compiled.run(example, table, allocator);
      }
      example.assertIndexesAreRight();
    }
  }
}
