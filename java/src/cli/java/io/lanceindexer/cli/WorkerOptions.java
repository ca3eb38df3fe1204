package io.lanceindexer.cli;

import io.lanceindexer.TableSettings;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Option;

/** The options of the commands that run tasks on the thread pool. */
final class WorkerOptions {
  static final String WORKERS = "Tasks to run at once. Default: the number of cores.";

  @Option(names = "--workers", paramLabel = "N", order = 80, description = WORKERS)
  @Nullable Integer workers;

  @Option(
      names = "--memory",
      paramLabel = "SIZE",
      order = 81,
      converter = Units.SizeConverter.class,
      description = "The memory budget of all tasks together, such as 512M or 8G. Default: 1G.")
  @Nullable Long memory;

  @Option(
      names = "--spill-folder",
      paramLabel = "FOLDER",
      order = 82,
      description = "Where sorted rows go past the budget. Default: the temporary folder.")
  @Nullable String spillFolder = System.getenv("TMPDIR");

  TableSettings applyTo(TableSettings defaults) {
    TableSettings settings = workers == null ? defaults : defaults.workers(workers);
    settings = memory == null ? settings : settings.memoryBudget(memory);
    return spillFolder == null ? settings : settings.spillFolder(spillFolder);
  }
}
