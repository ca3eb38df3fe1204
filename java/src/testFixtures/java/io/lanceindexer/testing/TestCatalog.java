package io.lanceindexer.testing;

import io.lanceindexer.Namespace;
import io.lanceindexer.TableSettings;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.stream.Collectors;

/**
 * A catalog of {@code tests/harness/catalog.py}, served on loopback by the {@link Pylance} process.
 * It has the namespace {@code db}.
 */
public final class TestCatalog implements AutoCloseable {
  private final String handle = "harness.catalog.RUNNING['" + UUID.randomUUID() + "']";
  private final String implementation;
  private final Map<String, String> options;

  private TestCatalog(String start, Path folder) {
    Pylance.run(
        "import harness.catalog\nfrom harness.catalog import *\n"
            + "folder = Path(sys.argv[1])\n"
            + (handle + " = keep(" + start + ")"),
        folder);
    implementation = python("print(catalog.implementation)");
    options =
        python("for pair in catalog.options.items(): print(*pair)")
            .lines()
            .map(line -> line.split(" ", 2))
            .collect(Collectors.toUnmodifiableMap(pair -> pair[0], pair -> pair[1]));
  }

  /** A directory namespace. */
  public static TestCatalog dir(Path folder) {
    return new TestCatalog("dir_catalog(folder)", folder);
  }

  /** A REST catalog that manages versions and requires a token, with its tables in a folder. */
  public static TestCatalog rest(Path folder) {
    return new TestCatalog("rest_catalog(folder)", folder);
  }

  /** As {@link #rest}, with its tables on an S3 server that refuses keys past their lifetime. */
  public static TestCatalog vending(Path folder, Duration keyLife) {
    double seconds = keyLife.toMillis() / 1000.0;
    return new TestCatalog(
        "rest_catalog(folder, s3=shared_moto(), key_seconds=" + seconds + ")", folder);
  }

  public String implementation() {
    return implementation;
  }

  public Map<String, String> options() {
    return options;
  }

  public Namespace namespace() {
    return Namespace.of(implementation, options);
  }

  public TableSettings table(String name) {
    return TableSettings.of(namespace(), name);
  }

  /** As {@link Pylance#run}, with the Python object as {@code catalog}. */
  public String python(String script, Object... arguments) {
    return Pylance.run(
        "import harness.catalog\ncatalog = " + handle + ".catalog\n" + script, arguments);
  }

  /** The versions that were created through the catalog, other than by stock Lance. */
  public int commits() {
    return Integer.parseInt(python("print(catalog.commits)"));
  }

  /** The requests that the catalog got, other than from stock Lance. */
  public int requests() {
    return Integer.parseInt(python("print(catalog.requests)"));
  }

  /** How many different vended keys the store has accepted. */
  public int keysUsed() {
    return Integer.parseInt(python("print(catalog.keys_used)"));
  }

  /** Delays each read of a data file, so that a job outlives its keys. */
  public void slowReads(Duration each) {
    python("catalog.read_delay = int(sys.argv[1]) / 1000", each.toMillis());
  }

  /** Makes the catalog refuse every request. */
  public void refuse() {
    python("catalog.refusing = True");
  }

  /** Ends {@link #refuse}. */
  public void recover() {
    python("catalog.refusing = False");
  }

  /** Texts that no plan, log or error may contain. */
  public List<String> secrets() {
    return List.of(python("print(*catalog.secrets)").split(" "));
  }

  @Override
  public void close() {
    Pylance.run("import harness.catalog\n" + handle + ".stop()");
  }
}
