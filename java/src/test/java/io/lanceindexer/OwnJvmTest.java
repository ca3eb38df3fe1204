package io.lanceindexer;

import static org.assertj.core.api.Assertions.assertThat;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import io.lanceindexer.testing.Pylance;
import java.io.File;
import java.lang.ref.WeakReference;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.TimeUnit;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.apache.arrow.vector.ipc.ArrowReader;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** What depends on how a JVM is started, or on how it ends. */
class OwnJvmTest {
  private static final String CLASS_PATH = System.getProperty("java.class.path");
  private static final Path LIBRARY = Path.of(System.getProperty("lanceindexer.library"));
  private static final String NAMED_LIBRARY = "-Dlanceindexer.library=" + LIBRARY;
  private static final String RESOURCES =
      LIBRARY.toString().replaceFirst("io/lanceindexer/native/.*", "");
  private static final String AS_IN_THE_JAR = CLASS_PATH + File.pathSeparator + RESOURCES;

  @TempDir Path folder;
  private String uri;

  @BeforeEach
  void writeTable() {
    uri = Tables.events(folder);
  }

  /**
   * Runs a class behind the start of a shell command, and gives its output once the JVM has ended
   * by itself.
   */
  private String run(String before, String classPath, Class<?> main, String... options)
      throws Exception {
    List<String> command = new ArrayList<>(List.of("sh", "-c", before + " \"$@\"", "sh"));
    command.add(Path.of(System.getProperty("java.home"), "bin", "java").toString());
    command.addAll(List.of("-XX:TieredStopAtLevel=1", "-XX:-UsePerfData", "-cp", classPath));
    command.add("-XX:ErrorFile=" + folder.resolve("crash"));
    command.addAll(List.of(options));
    command.addAll(List.of(main.getName(), uri));
    Path output = folder.resolve("output");
    Process jvm =
        new ProcessBuilder(command)
            .redirectErrorStream(true)
            .redirectOutput(output.toFile())
            .start();
    try {
      assertThat(jvm.waitFor(2, TimeUnit.MINUTES)).as("the JVM ends").isTrue();
      assertThat(jvm.exitValue()).as(Files.readString(output)).isZero();
      return Files.readString(output);
    } finally {
      jvm.destroyForcibly();
    }
  }

  private static String withoutArrow() {
    return Stream.of(CLASS_PATH.split(File.pathSeparator))
        .filter(entry -> !new File(entry).getName().startsWith("arrow-"))
        .collect(Collectors.joining(File.pathSeparator));
  }

  @Test
  void classLoadersInTurnEachExtractTheLibraryAndBuildWithoutArrow(@TempDir Path temporary)
      throws Exception {
    String output =
        run(
            "exec",
            withoutArrow() + File.pathSeparator + RESOURCES,
            InChildLoaders.class,
            "-Dlanceindexer.tmpdir=" + temporary);

    assertThat(output.lines()).containsExactly("built", "unloaded", "built", "unloaded");
    assertThat(temporary).isEmptyDirectory();
    Tables.assertByIdEqualsScan(uri);
  }

  @Test
  void classLoadersShareANamedLibraryAtOnceAndInTurn() throws Exception {
    String output =
        run("exec", withoutArrow(), InChildLoaders.class, NAMED_LIBRARY, "-Dparent=true");
    assertThat(output.lines()).containsExactly("built", "built", "unloaded", "built", "unloaded");
  }

  /** An allocator can take the loading thread for the main one, and fail once its id is reused. */
  @Test
  void theLibraryOutlivesTheThreadThatLoadedIt() throws Exception {
    assertThat(run("exec", CLASS_PATH, OnThreadsInTurn.class, NAMED_LIBRARY).lines())
        .hasSize(OnThreadsInTurn.THREADS)
        .containsOnly("[]");
  }

  /** Lance reads a table with overlays only where the environment allows it. */
  @Test
  void aLookupSeesEachOverlayOnItsKey() throws Exception {
    String allowing = "LANCE_ENABLE_UNSTABLE_DATA_OVERLAY_FILES=1 exec";
    assertThat(run(allowing, CLASS_PATH, LookUpOverlaid.class, NAMED_LIBRARY).lines())
        .containsSubsequence("[{\"_key\":0}]", "[{\"_key\":1}]", "[{\"_key\":2}]");
  }

  @Test
  void anotherPlatformIsExplainedEachTime() throws Exception {
    assertThat(run("exec", AS_IN_THE_JAR, BuildTwice.class, "-Dos.arch=riscv64").lines())
        .hasSize(2)
        .allMatch(line -> line.contains("-riscv64. Set the system property lanceindexer.library"))
        .allMatch(line -> line.contains("cargo build"));
  }

  @Test
  void aTemporaryFolderThatCannotBeWrittenIsExplained() throws Exception {
    Path missing = folder.resolve("missing");
    assertThat(run("exec", AS_IN_THE_JAR, Build.class, "-Djava.io.tmpdir=" + missing))
        .contains("cannot be written to " + missing, "Set the system property lanceindexer.tmpdir");
  }

  @Test
  void aTemporaryFolderThatForbidsExecutionIsExplained(@TempDir Path temporary) throws Exception {
    String mounted =
        "exec unshare -rm sh -c 'mount -t tmpfs -o noexec none \"$0\" && exec \"$@\"' " + temporary;
    assumeTrue(
        new ProcessBuilder("sh", "-c", mounted + " true").start().waitFor() == 0,
        "this system gives a process no mounts of its own");

    assertThat(run(mounted, AS_IN_THE_JAR, Build.class, "-Djava.io.tmpdir=" + temporary))
        .contains(temporary + " forbids execution", "Set the system property lanceindexer.tmpdir");
  }

  @Test
  void aMissingAddOpensIsNamed() throws Exception {
    assertThat(run("exec", CLASS_PATH, ScanKeys.class, NAMED_LIBRARY))
        .contains("--add-opens=java.base/java.nio=ALL-UNNAMED");
  }

  @Test
  void aFullDiskFailsTheBuildAndLeavesTheTableWhole() throws Exception {
    uri = Tables.events(folder.resolve("large"), 40_000);
    String output = run("ulimit -f 64; exec", CLASS_PATH, BuildTwice.class, NAMED_LIBRARY);

    assertThat(output).contains("StorageException").doesNotContain("built");
    assertThat(Tables.indexNames(uri)).isEmpty();
    assertThat(Pylance.run("print(len(lance.dataset(sys.argv[1]).to_table()))", uri))
        .isEqualTo("40000");
    Build.main(new String[] {uri});
    Tables.assertByIdEqualsScan(uri);
  }

  @Test
  void rustsLogReachesSlf4j() throws Exception {
    String level = "-Dorg.slf4j.simpleLogger.log.io.lanceindexer.rust=debug";
    String names = "-Dorg.slf4j.simpleLogger.showLogName=true";
    assertThat(run("exec", CLASS_PATH, Build.class, NAMED_LIBRARY, level, names))
        .contains("DEBUG io.lanceindexer.rust.lance");
  }

  @Test
  void aWarningThatLanceGivesAtEveryScanIsLoggedOnce() throws Exception {
    Pylance.run(
        "rows = pa.table({'id': [1, 2], 'text': ['red fox', 'red owl']})\n"
            + "t = lance.write_dataset(rows, sys.argv[1], mode='overwrite',"
            + " data_storage_version='2.0')\n"
            + "t.create_scalar_index('text', 'INVERTED', name='words')",
        uri);

    assertThat(run("exec", CLASS_PATH, SearchThrice.class, NAMED_LIBRARY))
        .containsOnlyOnce("not supported for v2.0 files");
  }

  public static final class SearchThrice {
    public static void main(String[] arguments) {
      try (DistributedIndexBuilder table = DistributedIndexBuilder.open(arguments[0])) {
        for (int id = 0; id < 3; id++) {
          table.searchAsJson(Search.text("words", "red").filter("id > " + id));
        }
      }
    }
  }

  public static final class Build {
    public static void main(String[] arguments) {
      try (DistributedIndexBuilder table = DistributedIndexBuilder.open(arguments[0])) {
        table.execute(IndexConfig.of("by_id", "id", "btree").replace(true));
        System.out.println("built");
      } catch (LanceIndexerException e) {
        System.out.println(e);
      }
    }
  }

  public static final class BuildTwice {
    public static void main(String[] arguments) {
      Build.main(arguments);
      Build.main(arguments);
    }
  }

  public static final class OnThreadsInTurn {
    static final int THREADS = 20;

    public static void main(String[] arguments) throws Exception {
      Runnable list =
          () -> {
            try (DistributedIndexBuilder table = DistributedIndexBuilder.open(arguments[0])) {
              System.out.println(table.list());
            }
          };
      for (int turn = 0; turn < THREADS; turn++) {
        Thread thread = new Thread(list);
        thread.start();
        thread.join();
        // The operating system's thread, whose id the next one is to get, ends a moment later.
        Thread.sleep(20);
      }
    }
  }

  public static final class ScanKeys {
    public static void main(String[] arguments) throws Exception {
      try (DistributedIndexBuilder table = DistributedIndexBuilder.open(arguments[0]);
          ArrowReader keys = table.scanKeys(table.plan(Tables.BY_ID), 0, null)) {
        System.out.println(keys.loadNextBatch());
      } catch (LanceIndexerException e) {
        System.out.println(e);
      }
    }
  }

  public static final class InChildLoaders {
    public static void main(String[] arguments) throws Exception {
      if (Boolean.getBoolean("parent")) {
        Build.main(arguments);
      }
      for (int job = 0; job < 2; job++) {
        WeakReference<ClassLoader> loader = buildInChild(arguments);
        for (int tries = 0; tries < 500 && loader.get() != null; tries++) {
          System.gc();
          Thread.sleep(10);
        }
        System.out.println(loader.get() == null ? "unloaded" : "leaked");
      }
    }

    private static WeakReference<ClassLoader> buildInChild(String[] arguments) throws Exception {
      List<URL> urls = new ArrayList<>();
      for (String entry : System.getProperty("java.class.path").split(File.pathSeparator)) {
        urls.add(new File(entry).toURI().toURL());
      }
      try (URLClassLoader loader =
          new URLClassLoader(urls.toArray(new URL[0]), ClassLoader.getPlatformClassLoader())) {
        loader
            .loadClass(Build.class.getName())
            .getMethod("main", String[].class)
            .invoke(null, (Object) arguments);
        return new WeakReference<>(loader);
      }
    }
  }

  /** Gives the table's first row, whose id is 0, two other ids in turn. */
  public static final class LookUpOverlaid {
    private static final String OVERLAY =
        String.join(
            "\n",
            "from lance.file import LanceFileWriter",
            "table, name, op = lance.dataset(sys.argv[1]), sys.argv[2] + '.lance',"
                + " lance.LanceOperation",
            "with LanceFileWriter(f'{table.uri}/data/{name}', version=table.data_storage_version)"
                + " as w:",
            "    w.write_batch(pa.table({'id': [int(sys.argv[2])]}))",
            "overlay = op.DataOverlayFile(lance.fragment.DataFile.create(table, name), [0])",
            "change = op.DataOverlay([op.DataOverlayGroup(0, [overlay])])",
            "lance.LanceDataset.commit(table.uri, change, read_version=table.version)");

    public static void main(String[] args) {
      Lookup lookup = Lookup.keys("id", List.of(0, 5000, 6000)).select();
      try (DistributedIndexBuilder table = DistributedIndexBuilder.open(args[0])) {
        table.execute(Tables.BY_ID);
        System.out.println(table.lookupAsJson(lookup));
        for (int id : List.of(5000, 6000)) {
          Pylance.run(OVERLAY, args[0], id);
          System.out.println(table.lookupAsJson(lookup));
        }
      }
    }
  }
}
