package io.lanceindexer.cli;

import static java.nio.charset.StandardCharsets.UTF_8;

import io.lanceindexer.AlreadyExistsException;
import io.lanceindexer.ConflictException;
import io.lanceindexer.InvalidInputException;
import io.lanceindexer.LanceIndexerException;
import io.lanceindexer.NotFoundException;
import java.io.BufferedWriter;
import java.io.OutputStream;
import java.io.OutputStreamWriter;
import java.io.PrintWriter;
import java.time.Duration;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import picocli.CommandLine;
import picocli.CommandLine.Command;
import picocli.CommandLine.HelpCommand;
import picocli.CommandLine.IVersionProvider;
import picocli.CommandLine.ParameterException;
import picocli.CommandLine.ParseResult;
import picocli.CommandLine.ScopeType;
import picocli.CommandLine.UnmatchedArgumentException;

/** Parses the arguments, runs a command, and turns its outcome into an exit code. */
@Command(
    name = "lance-indexer",
    description = "Builds and keeps the indexes of Lance tables.",
    mixinStandardHelpOptions = true,
    versionProvider = Main.Version.class,
    scope = ScopeType.INHERIT,
    sortOptions = false,
    abbreviateSynopsis = true,
    resourceBundle = "io.lanceindexer.cli.help",
    exitCodeListHeading = "%nExit codes:%n",
    exitCodeList = {
      "0:done",
      "1:failed, verify found a fault, or tune missed the recall",
      "2:bad usage or input",
      "3:the table changed in a way that conflicts"
    },
    subcommands = {
      CreateCommand.class,
      CommitCommand.class,
      UpkeepCommand.Refresh.class,
      UpkeepCommand.Optimize.class,
      MaintainCommand.class,
      VerifyCommand.class,
      SearchCommand.class,
      TuneCommand.class,
      ListCommand.class,
      DropCommand.class,
      CleanCommand.class,
      CompletionCommand.class,
      HelpCommand.class
    })
public final class Main {
  static final int DONE = 0;
  static final int FAILED = 1;
  static final int BAD_INPUT = 2;
  static final int CONFLICT = 3;

  private static final long SECONDS_TO_FINISH_A_COMMIT = 30;

  private Main() {}

  /** Runs a command and exits. A signal cancels the command, but lets a commit finish. */
  public static void main(String[] arguments) {
    Thread command = Thread.currentThread();
    CountDownLatch ended = new CountDownLatch(1);
    Runtime.getRuntime().addShutdownHook(new Thread(() -> cancel(command, ended)));
    int code;
    try {
      code = run(writer(System.out), writer(System.err), arguments);
    } finally {
      ended.countDown();
    }
    System.exit(code);
  }

  static int run(PrintWriter out, PrintWriter err, String... arguments) {
    return new CommandLine(new Main())
        .setOut(out)
        .setErr(err)
        .setExpandAtFiles(false)
        .registerConverter(Duration.class, Units::parseDuration)
        .setParameterExceptionHandler(Main::reportUsage)
        .setExecutionExceptionHandler(Main::reportFailure)
        .execute(arguments);
  }

  private static void cancel(Thread command, CountDownLatch ended) {
    command.interrupt();
    try {
      if (!ended.await(SECONDS_TO_FINISH_A_COMMIT, TimeUnit.SECONDS)) {
        System.err.println("lance-indexer: stopped while waiting for the store: check with list");
      }
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    }
  }

  private static PrintWriter writer(OutputStream stream) {
    return new PrintWriter(new BufferedWriter(new OutputStreamWriter(stream, UTF_8)), true);
  }

  private static int reportUsage(ParameterException problem, String[] arguments) {
    CommandLine command = problem.getCommandLine();
    PrintWriter err = command.getErr();
    if (arguments.length == 0) {
      command.usage(err);
      return BAD_INPUT;
    }
    err.println("lance-indexer: " + withoutValues(problem));
    UnmatchedArgumentException.printSuggestions(problem, err);
    err.println("See " + command.getCommandSpec().qualifiedName() + " --help");
    return BAD_INPUT;
  }

  /** A mistyped {@code --storage-option} must not bring its secret into a log. */
  private static String withoutValues(ParameterException problem) {
    String message = String.valueOf(problem.getMessage());
    return problem instanceof UnmatchedArgumentException
        ? message.replaceAll("=[^']*'", "=...'")
        : message;
  }

  private static int reportFailure(Exception failure, CommandLine command, ParseResult parsed)
      throws Exception {
    if (!(failure instanceof LanceIndexerException)) {
      throw failure;
    }
    command.getErr().println("lance-indexer: " + failure.getMessage());
    if (failure instanceof ConflictException) {
      return CONFLICT;
    }
    boolean badInput =
        failure instanceof InvalidInputException
            || failure instanceof NotFoundException
            || failure instanceof AlreadyExistsException;
    return badInput ? BAD_INPUT : FAILED;
  }

  static final class Version implements IVersionProvider {
    @Override
    public String[] getVersion() {
      return new String[] {"lance-indexer " + Main.class.getPackage().getImplementationVersion()};
    }
  }
}
