package io.lanceindexer.cli;

import io.lanceindexer.InvalidInputException;
import io.lanceindexer.TableSettings;
import java.io.PrintWriter;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import picocli.CommandLine.Model.CommandSpec;
import picocli.CommandLine.Option;
import picocli.CommandLine.Spec;

/** What every command has: a way to reach its table, and a result as text or JSON. */
abstract class TableCommand implements Callable<Integer> {
  static final String TABLE = "A path, or a URI such as s3://bucket/events.lance.";

  @Spec
  @SuppressWarnings("NullAway.Init")
  CommandSpec spec;

  @Option(
      names = "--storage-option",
      paramLabel = "KEY=VALUE",
      order = 90,
      description = "One of Lance's storage options, such as aws_region=eu-west-1.")
  List<String> storageOptions = new ArrayList<>();

  @Option(names = "--json", order = 91, description = "Print the result as JSON.")
  boolean json;

  final TableSettings settings(String table) {
    Map<String, String> options = new HashMap<>();
    storageOptions.forEach(option -> options.putAll(pair("--storage-option", option)));
    return TableSettings.of(table).storageOptions(options);
  }

  /** Splits at the first equals sign. The error leaves out the text, which may be a secret. */
  static Map<String, String> pair(String flag, String text) {
    int sign = text.indexOf('=');
    if (sign < 1) {
      throw new InvalidInputException(flag + " takes KEY=VALUE");
    }
    return Map.of(text.substring(0, sign), text.substring(sign + 1));
  }

  final PrintWriter out() {
    return spec.commandLine().getOut();
  }

  final PrintWriter err() {
    return spec.commandLine().getErr();
  }

  final int print(String asJson, String asText) {
    out().println(json ? asJson : asText);
    return Main.DONE;
  }

  final int print(Outcome outcome) {
    return print(outcome.json(), outcome.text());
  }
}
