package io.lanceindexer.cli;

import io.lanceindexer.IndexConfig;
import java.util.ArrayList;
import java.util.List;
import java.util.Stack;
import picocli.CommandLine.IParameterConsumer;
import picocli.CommandLine.Model.ArgSpec;
import picocli.CommandLine.Model.CommandSpec;
import picocli.CommandLine.ParameterException;

/** Reads {@code --and NAME COLUMN TYPE [KEY=VALUE]...}, keeping the words of each together. */
final class FurtherIndexes implements IParameterConsumer {
  static final String WORDS = "NAME COLUMN TYPE [KEY=VALUE]...";
  private static final int FIRST_OPTION = 3;

  @Override
  public void consumeParameters(Stack<String> arguments, ArgSpec option, CommandSpec command) {
    List<String> words = new ArrayList<>();
    while (!arguments.isEmpty() && !arguments.peek().startsWith("-")) {
      words.add(arguments.pop());
    }
    if (words.size() < FIRST_OPTION) {
      throw new ParameterException(command.commandLine(), "--and takes " + WORDS);
    }
    option.<List<List<String>>>getValue().add(words);
  }

  static IndexConfig parse(List<String> words) {
    IndexConfig config = IndexConfig.of(words.get(0), words.get(1), words.get(2));
    for (String option : words.subList(FIRST_OPTION, words.size())) {
      config = config.options(WithOption.parse("--and", option));
    }
    return config;
  }
}
