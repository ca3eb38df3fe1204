package io.lanceindexer.cli;

import io.lanceindexer.Request;
import io.lanceindexer.Upkeep;
import java.util.List;
import java.util.Map;
import java.util.function.Function;
import picocli.CommandLine.Command;

/** The commands that bring an index up to date. */
abstract class UpkeepCommand extends BuildCommand {
  private final Function<String, Upkeep> action;

  UpkeepCommand(Function<String, Upkeep> action) {
    this.action = action;
  }

  @Override
  final Request request(List<Map<String, String>> options) {
    Upkeep upkeep = action.apply(name);
    for (Map<String, String> option : options) {
      upkeep = upkeep.options(option);
    }
    return upkeep;
  }

  @Command(name = "refresh", description = "Indexes the rows that an index does not cover.")
  static final class Refresh extends UpkeepCommand {
    Refresh() {
      super(Upkeep::refresh);
    }
  }

  @Command(name = "optimize", description = "Refreshes an index, and joins its small segments.")
  static final class Optimize extends UpkeepCommand {
    Optimize() {
      super(Upkeep::optimize);
    }
  }
}
