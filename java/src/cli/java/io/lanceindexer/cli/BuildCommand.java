package io.lanceindexer.cli;

import com.grack.nanojson.JsonWriter;
import io.lanceindexer.Committed;
import io.lanceindexer.DistributedIndexBuilder;
import io.lanceindexer.Request;
import io.lanceindexer.SavedBuild;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Option;
import picocli.CommandLine.Parameters;

/** A command that runs a request on the thread pool, and commits or saves the build. */
abstract class BuildCommand extends TableCommand {
  @Parameters(index = "0", paramLabel = "TABLE", description = TABLE)
  String table = "";

  @Parameters(index = "1", paramLabel = "NAME", description = NAME)
  String name = "";

  @Option(
      names = "--with",
      paramLabel = "KEY=VALUE",
      order = 10,
      description = "An option of the index type or of the build.")
  List<String> options = new ArrayList<>();

  @Option(
      names = "--no-commit",
      paramLabel = "FILE",
      order = 70,
      description = "Stop before the commit, and save the build for the commit command.")
  @Nullable Path saveTo;

  @Mixin WorkerOptions workers = new WorkerOptions();

  /** The request, given one map for each {@code --with}, so that a repeated key is seen. */
  abstract Request request(List<Map<String, String>> options);

  @Override
  public final Integer call() {
    Request request =
        request(options.stream().map(text -> pair("--with", text)).collect(Collectors.toList()));
    try (DistributedIndexBuilder builder = workers.applyTo(settings(table)).open()) {
      return saveTo == null ? execute(builder, request) : save(builder, request, saveTo);
    }
  }

  private int execute(DistributedIndexBuilder builder, Request request) {
    Committed committed;
    try (ProgressBar progress = progressBar()) {
      committed = builder.execute(request, progress);
    }
    return print(committed);
  }

  private int save(DistributedIndexBuilder builder, Request request, Path file) {
    BuildFile.checkWritable(file);
    SavedBuild build;
    try (ProgressBar progress = progressBar()) {
      build = builder.prepare(request, progress);
    }
    BuildFile.write(file, build);
    long rows = build.plan().rows();
    return print(
        JsonWriter.string()
            .object()
            .value("name", name)
            .value("file", file.toString())
            .value("rows", rows)
            .end()
            .done(),
        "Built " + name + " on " + Units.count(rows, "row") + ", to be committed from " + file);
  }
}
