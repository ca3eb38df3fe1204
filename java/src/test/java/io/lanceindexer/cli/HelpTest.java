package io.lanceindexer.cli;

import static org.assertj.core.api.Assertions.assertThat;

import io.lanceindexer.testing.Example;
import io.lanceindexer.testing.LanceExtension;
import io.lanceindexer.testing.Manual;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.TreeSet;
import java.util.regex.MatchResult;
import java.util.regex.Pattern;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.api.io.TempDir;

@ExtendWith(LanceExtension.class)
class HelpTest {
  private static final Pattern WORD = Pattern.compile("'([^']*)'|\\S+");
  private static final Pattern OPTION = Pattern.compile("--[a-z][a-z-]+");

  private static String run(int code, String... arguments) {
    StringWriter printed = new StringWriter();
    PrintWriter both = new PrintWriter(printed);
    assertThat(Main.run(both, both, arguments)).as(printed::toString).isEqualTo(code);
    return printed.toString();
  }

  /** The top-level help, and that of each command which it lists. */
  private static List<String> pages() {
    List<String> pages = new ArrayList<>(List.of(run(0, "--help")));
    String commands = pages.get(0).split("Commands:")[1].split("Exit codes:")[0];
    Pattern.compile("(?m)^  (\\w+)")
        .matcher(commands)
        .results()
        .forEach(command -> pages.add(run(0, command.group(1), "--help")));
    return pages;
  }

  private static Set<String> options(String text) {
    Set<String> options = new TreeSet<>();
    OPTION.matcher(text).results().map(MatchResult::group).forEach(options::add);
    return options;
  }

  @Test
  void everyCommandHasExamplesThatRun(@TempDir Path folder) {
    new Example("the table", "events.lance", folder).writeTables();
    assertThat(pages()).hasSizeGreaterThan(9);
    for (String page : pages()) {
      String command = page.split("Usage: lance-indexer ")[1].split("\\s")[0];
      String examples = page.split("Examples:\n")[1].replace("\\\n", "");
      assertThat(examples).contains("lance-indexer " + (command.startsWith("[") ? "" : command));
      for (String line : new Example(command, examples, folder).code().split("\n")) {
        // tests/test_command_line.py gives the completion script to a shell.
        if (!line.contains("source <(")) {
          run(
              0,
              WORD.matcher(line)
                  .results()
                  .skip(1)
                  .map(word -> word.group(word.group(1) == null ? 0 : 1))
                  .map(word -> word.endsWith(".json") ? folder.resolve(word).toString() : word)
                  .toArray(String[]::new));
        }
      }
    }
  }

  @Test
  void theManualHasTheOptionsOfTheHelp() {
    assertThat(options(Manual.text("docs/command-line.md")))
        .isEqualTo(options(String.join("", pages())));
  }

  @Test
  void noArgumentsIsBadUsageAndShowsTheHelp() {
    assertThat(run(2)).isEqualTo(run(0, "--help"));
  }
}
