package io.lanceindexer.cli;

import io.lanceindexer.TableSettings;
import io.lanceindexer.TableVersion;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Option;

/** The option of the commands that can read an earlier version. */
final class AtOption {
  @Option(
      names = "--at",
      paramLabel = "VERSION|TAG",
      order = 86,
      description = "A version's number, a tag, or a time such as 2026-05-01T12:00:00Z.")
  @Nullable String version;

  TableSettings applyTo(TableSettings latest) {
    return version == null ? latest : latest.at(TableVersion.parse(version));
  }
}
