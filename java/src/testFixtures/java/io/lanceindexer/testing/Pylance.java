package io.lanceindexer.testing;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.UncheckedIOException;
import java.util.Base64;
import java.util.stream.Collectors;
import java.util.stream.Stream;

/**
 * Runs Python scripts with stock Lance, in the interpreter that LANCE_INDEXER_PYTHON names. One
 * process serves the whole JVM, because importing Lance takes longer than most tests.
 */
public final class Pylance {
  private static final String SERVER =
      String.join(
          "\n",
          "import base64, contextlib, io, sys, traceback",
          "import lance, pyarrow as pa",
          "for line in sys.stdin:",
          "    words = [base64.b64decode(word).decode() for word in line[:-1].split(' ')]",
          "    sys.argv, out, status = ['-c', *words[1:]], io.StringIO(), '+'",
          "    try:",
          "        with contextlib.redirect_stdout(out):",
          "            exec(words[0], {'lance': lance, 'pa': pa, 'sys': sys})",
          "    except BaseException:",
          "        status = '-'",
          "        traceback.print_exc(file=out)",
          "    print(status + base64.b64encode(out.getvalue().encode()).decode(), flush=True)");

  private static Process python;
  private static BufferedReader answers;

  private Pylance() {}

  /**
   * Runs a script that has {@code lance}, {@code pa} and {@code sys} imported and its arguments in
   * {@code sys.argv[1:]}. Gives what it printed, stripped, and fails the test if it raises.
   */
  public static synchronized String run(String script, Object... arguments) {
    String request =
        Stream.concat(Stream.of(script), Stream.of(arguments))
            .map(word -> Base64.getEncoder().encodeToString(word.toString().getBytes(UTF_8)))
            .collect(Collectors.joining(" ", "", "\n"));
    try {
      if (python == null) {
        start();
      }
      python.getOutputStream().write(request.getBytes(UTF_8));
      python.getOutputStream().flush();
      String answer = answers.readLine();
      if (answer == null) {
        throw new AssertionError("Python ended: LANCE_INDEXER_PYTHON must name one with pylance");
      }
      String printed = new String(Base64.getDecoder().decode(answer.substring(1)), UTF_8).strip();
      if (answer.startsWith("-")) {
        throw new AssertionError(printed);
      }
      return printed;
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  /** The process ends by itself when the JVM does, which closes its input. */
  private static void start() throws IOException {
    String interpreter = System.getenv().getOrDefault("LANCE_INDEXER_PYTHON", "python3");
    python =
        new ProcessBuilder(interpreter, "-c", SERVER)
            .redirectError(ProcessBuilder.Redirect.INHERIT)
            .start();
    answers = new BufferedReader(new InputStreamReader(python.getInputStream(), UTF_8));
  }
}
