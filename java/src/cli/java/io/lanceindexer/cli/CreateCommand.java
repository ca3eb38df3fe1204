package io.lanceindexer.cli;

import io.lanceindexer.IndexConfig;
import io.lanceindexer.Request;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Command;
import picocli.CommandLine.Option;

@Command(name = "create", description = "Builds an index, reusing what an earlier run finished.")
final class CreateCommand extends BuildCommand {
  @Option(
      names = "--column",
      required = true,
      paramLabel = "COLUMN",
      order = 1,
      description = "The column, written as Lance writes it: position.lat or `local name`.")
  String column = "";

  @Option(
      names = "--type",
      required = true,
      paramLabel = "TYPE",
      order = 2,
      description = "The index type. An unknown one gets a list of them all.")
  String type = "";

  @Option(
      names = "--and",
      paramLabel = FurtherIndexes.WORDS,
      hideParamSyntax = true,
      type = String.class,
      parameterConsumer = FurtherIndexes.class,
      order = 11,
      description = "Another index with its options, built in the same pass and commit.")
  List<List<String>> further = new ArrayList<>();

  @Option(
      names = "--replace",
      order = 20,
      description = "Replace an index of this name. It answers until the new one is committed.")
  boolean replace;

  @Option(
      names = "--no-train",
      order = 21,
      description = "Commit an empty index, for a refresh to fill.")
  boolean noTrain;

  @Option(
      names = "--index-uuid",
      paramLabel = "UUID",
      order = 22,
      description = "The UUID of the index's one segment.")
  @Nullable UUID uuid;

  @Override
  Request request(List<Map<String, String>> options) {
    IndexConfig config = IndexConfig.of(name, column, type).replace(replace).train(!noTrain);
    for (Map<String, String> option : options) {
      config = config.options(option);
    }
    return uuid == null ? config : config.indexUuid(uuid);
  }

  @Override
  List<Request> furtherRequests() {
    return further.stream()
        .map(words -> FurtherIndexes.parse(words).replace(replace).train(!noTrain))
        .collect(Collectors.toList());
  }
}
