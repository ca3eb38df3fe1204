package io.lanceindexer.internal.jni;

import java.io.File;
import java.io.IOException;
import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Locale;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;

/**
 * Loads the native library once for each class loader: the file that the system property {@code
 * lanceindexer.library} names, or else the jar's copy, by way of {@code lanceindexer.tmpdir}.
 */
public final class NativeLibrary {
  private static final String FILE_PROPERTY = "lanceindexer.library";
  private static final String FOLDER_PROPERTY = "lanceindexer.tmpdir";
  private static final String FILE_NAME = System.mapLibraryName("lance_indexer_jni");

  private static volatile boolean loaded;
  private static @Nullable String failure;
  private static volatile Function<String, RuntimeException> exceptions =
      IllegalStateException::new;
  private static volatile int cores = Runtime.getRuntime().availableProcessors();

  private NativeLibrary() {}

  /** Sizes the native thread pools for the cores that an engine gave, unless they exist. */
  public static void limitCores(int given) {
    cores = Math.max(1, Math.min(given, Runtime.getRuntime().availableProcessors()));
  }

  /**
   * Loads the library, or throws the reason why the first attempt failed.
   *
   * @param exception makes the public exception, which this package cannot name
   */
  public static void load(Function<String, RuntimeException> exception) {
    if (!loaded) {
      loadOnce(exception);
    }
  }

  static boolean isLoaded() {
    return loaded;
  }

  static RuntimeException failure(String message) {
    return exceptions.apply(message);
  }

  private static synchronized void loadOnce(Function<String, RuntimeException> exception) {
    exceptions = exception;
    if (!loaded && failure == null) {
      try {
        link();
        start(NativeLog.level(), cores);
        loaded = true;
      } catch (IllegalStateException e) {
        failure = e.getMessage();
      } catch (IOException | UnsatisfiedLinkError e) {
        failure = needsABuild(e.toString());
      }
    }
    if (failure != null) {
      throw failure("cannot load the native library: " + failure);
    }
  }

  private static void link() throws IOException {
    String named = System.getProperty(FILE_PROPERTY);
    if (named == null) {
      String resource = "/io/lanceindexer/native/" + platform() + "/" + FILE_NAME;
      try (InputStream library = NativeLibrary.class.getResourceAsStream(resource)) {
        if (library == null) {
          throw new IllegalStateException(needsABuild("the jar has none for " + platform()));
        }
        linkCopy(library);
      }
      return;
    }
    Path file = Path.of(named).toAbsolutePath();
    try {
      System.load(file.toString());
    } catch (UnsatisfiedLinkError e) {
      // The JVM gives a file to one class loader only.
      if (!String.valueOf(e.getMessage()).contains("another classloader")) {
        throw e;
      }
      try (InputStream library = Files.newInputStream(file)) {
        linkCopy(library);
      }
    }
  }

  /** Links a private copy. A mapped file needs no name, so none is left behind after a crash. */
  private static void linkCopy(InputStream library) {
    String chosen = System.getProperty(FOLDER_PROPERTY, System.getProperty("java.io.tmpdir"));
    Path parent = Path.of(chosen).toAbsolutePath();
    try {
      File folder = Files.createTempDirectory(parent, "lance-indexer-").toFile();
      File copy = new File(folder, FILE_NAME);
      try {
        Files.copy(library, copy.toPath());
        if (copy.setExecutable(true) && !copy.canExecute()) {
          throw needsAFolder(parent + " forbids execution (noexec)");
        }
        System.load(copy.toString());
      } finally {
        // This may fail: NFS keeps a mapped file in its folder, under another name.
        copy.delete();
        folder.delete();
      }
    } catch (IOException e) {
      throw needsAFolder("it cannot be written to " + parent + " (" + e + ")");
    }
  }

  private static IllegalStateException needsAFolder(String cause) {
    return new IllegalStateException(
        String.format(
            "%s. Set the system property %s to a folder that has room and allows execution",
            cause, FOLDER_PROPERTY));
  }

  private static String needsABuild(String cause) {
    return String.format(
        "%s. Set the system property %s to a %s for this machine, which `cargo build --release"
            + " --workspace` makes from the source of this version of lance-indexer",
        cause, FILE_PROPERTY, FILE_NAME);
  }

  private static String platform() {
    String system = System.getProperty("os.name").toLowerCase(Locale.ROOT);
    String architecture = System.getProperty("os.arch");
    return (system.startsWith("mac") ? "macos" : system)
        + "-"
        + architecture.replace("amd64", "x86_64").replace("arm64", "aarch64");
  }

  private static native void start(int logLevel, int cores);
}
