package io.lanceindexer.testing;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Comparator;
import java.util.stream.Stream;
import org.junit.jupiter.api.extension.ExtensionContext;

/** A folder for one table, which closing deletes. */
@SuppressWarnings("deprecation") // Before 5.13, JUnit's store closes only a CloseableResource.
final class TempFolder implements AutoCloseable, ExtensionContext.Store.CloseableResource {
  private final Path root;

  TempFolder() {
    try {
      root = Files.createTempDirectory("lance-indexer-test");
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  Path table() {
    return root.resolve("table.lance");
  }

  void copyTableFrom(Path original) {
    try (Stream<Path> files = Files.walk(original.toRealPath())) {
      Path start = original.toRealPath();
      for (Path file : files.toArray(Path[]::new)) {
        Files.copy(file, table().resolve(start.relativize(file)));
      }
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  @Override
  public void close() {
    try (Stream<Path> files = Files.walk(root)) {
      for (Path file : files.sorted(Comparator.reverseOrder()).toArray(Path[]::new)) {
        Files.delete(file);
      }
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }
}
