package io.lanceindexer.cli;

import io.lanceindexer.ProgressListener;
import io.lanceindexer.Stage;
import java.io.PrintWriter;
import java.io.Writer;
import java.util.Locale;

/** One line on standard error that is drawn again for each finished task, and erased at the end. */
final class ProgressBar implements ProgressListener, AutoCloseable {
  private static final int WIDTH = 30;
  private static final String ERASE_TO_LINE_END = "\u001b[K";

  private final PrintWriter terminal;

  ProgressBar(PrintWriter terminal) {
    this.terminal = terminal;
  }

  /** Java cannot tell whether standard error is a terminal, so the launcher says. */
  static ProgressBar onTerminal(PrintWriter err) {
    return new ProgressBar(
        Boolean.getBoolean("lanceindexer.terminal") ? err : new PrintWriter(Writer.nullWriter()));
  }

  @Override
  public void onProgress(Stage stage, int done, int total) {
    int filled = (int) ((long) WIDTH * done / total);
    String name = stage.name().toLowerCase(Locale.ROOT);
    draw(
        name
            + " ".repeat(7 - name.length())
            + ("[" + "#".repeat(filled) + ".".repeat(WIDTH - filled) + "] ")
            + (done + "/" + total));
  }

  @Override
  public void close() {
    draw("");
  }

  private void draw(String line) {
    terminal.print(line + ERASE_TO_LINE_END + "\r");
    terminal.flush();
  }
}
