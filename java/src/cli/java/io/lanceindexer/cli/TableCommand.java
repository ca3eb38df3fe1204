package io.lanceindexer.cli;

import io.lanceindexer.InvalidInputException;
import io.lanceindexer.Namespace;
import io.lanceindexer.TableSettings;
import java.io.PrintWriter;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import org.jspecify.annotations.Nullable;
import picocli.CommandLine.Model.CommandSpec;
import picocli.CommandLine.Option;
import picocli.CommandLine.Spec;

/** What every command has: a way to reach its table, and a result as text or JSON. */
abstract class TableCommand implements Callable<Integer> {
  static final String TABLE =
      "A path, a URI such as s3://bucket/events.lance, or with --namespace a name such as db.docs.";

  @Spec
  @SuppressWarnings("NullAway.Init")
  CommandSpec spec;

  @Option(
      names = "--namespace",
      paramLabel = "dir|rest",
      order = 87,
      description = "The kind of catalog in which the table has its name.")
  @Nullable String namespace;

  @Option(
      names = "--namespace-option",
      paramLabel = "KEY=VALUE",
      order = 88,
      description =
          "An option of the catalog, such as root=FOLDER or uri=URL." + WithOption.FROM_FILE)
  List<String> namespaceOptions = new ArrayList<>();

  @Option(
      names = "--branch",
      paramLabel = "NAME",
      order = 89,
      description = "The branch of the table. Default: main.")
  String branch = "main";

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
    return find(table).branch(branch).storageOptions(options);
  }

  private TableSettings find(String table) {
    if (namespace == null) {
      if (!namespaceOptions.isEmpty()) {
        throw new InvalidInputException("--namespace-option needs --namespace dir or rest");
      }
      return TableSettings.of(table);
    }
    Map<String, String> options = new HashMap<>();
    namespaceOptions.forEach(
        option -> options.putAll(WithOption.parse("--namespace-option", option)));
    return TableSettings.of(Namespace.of(namespace, options), table);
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
