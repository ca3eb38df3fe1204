package io.lanceindexer.cli;

import io.lanceindexer.InvalidInputException;
import io.lanceindexer.SavedBuild;
import io.lanceindexer.StorageException;
import java.io.FileInputStream;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.util.UUID;

/** The file that {@code --no-commit} writes and {@code commit} reads. */
final class BuildFile {
  private static final long MAX_BYTES = 1L << 30;

  private BuildFile() {}

  /** Refuses a bad path before hours are spent on the build. */
  static void checkWritable(Path file) {
    if (Files.exists(file) && !Files.isRegularFile(file)) {
      throw new InvalidInputException("cannot write " + file + ": it is not a regular file");
    }
    Path folder = file.toAbsolutePath().getParent();
    if (folder == null || !Files.isDirectory(folder) || !Files.isWritable(folder)) {
      throw new InvalidInputException(
          "cannot write " + file + ": its folder is missing or read-only");
    }
  }

  /** Writes the whole file or leaves it as it was. */
  static void write(Path file, SavedBuild build) {
    Path draft = file.resolveSibling(".lance-indexer-" + UUID.randomUUID());
    try {
      try (FileOutputStream out = new FileOutputStream(draft.toFile())) {
        out.write(build.toBytes());
        out.getFD().sync();
        Files.move(draft, file, StandardCopyOption.ATOMIC_MOVE);
      } finally {
        Files.deleteIfExists(draft);
      }
    } catch (IOException e) {
      throw new StorageException("cannot write " + file + ": " + e.getMessage());
    }
  }

  static SavedBuild read(Path file) {
    try (InputStream in = new FileInputStream(file.toFile())) {
      if (Files.size(file) > MAX_BYTES) {
        throw new InvalidInputException("a saved build has at most " + Units.size(MAX_BYTES));
      }
      return SavedBuild.fromBytes(in.readAllBytes());
    } catch (IOException e) {
      throw new InvalidInputException("cannot read " + e.getMessage());
    } catch (InvalidInputException e) {
      throw new InvalidInputException(file + ": " + e.getMessage());
    }
  }
}
