package io.lanceindexer.cli;

import picocli.CommandLine.Parameters;

/** A command on one index of a table. */
abstract class IndexCommand extends TableCommand {
  @Parameters(index = "0", paramLabel = "TABLE", description = TABLE)
  String table = "";

  @Parameters(index = "1", paramLabel = "NAME", description = "The index's name.")
  String name = "";
}
