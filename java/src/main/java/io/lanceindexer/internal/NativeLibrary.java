package io.lanceindexer.internal;

import io.lanceindexer.LanceIndexerException;
import java.io.IOException;
import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Locale;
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

  private NativeLibrary() {}

  /** Loads the library, or throws the reason why the first attempt failed. */
  public static void load() {
    if (!loaded) {
      loadOnce();
    }
  }

  private static synchronized void loadOnce() {
    if (!loaded && failure == null) {
      try {
        link();
        start(NativeLog.level());
        loaded = true;
      } catch (IOException | UnsatisfiedLinkError e) {
        failure = e.toString();
      }
    }
    if (failure != null) {
      throw new LanceIndexerException(
          String.format(
              "cannot load the native library for %s: %s. Set the system property %s to a build"
                  + " of %s for this platform, or %s to a folder that allows execution",
              platform(), failure, FILE_PROPERTY, FILE_NAME, FOLDER_PROPERTY));
    }
  }

  private static void link() throws IOException {
    String named = System.getProperty(FILE_PROPERTY);
    if (named == null) {
      String resource = "/io/lanceindexer/native/" + platform() + "/" + FILE_NAME;
      try (InputStream library = NativeLibrary.class.getResourceAsStream(resource)) {
        if (library == null) {
          throw new IOException("the class path has no " + resource);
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
  private static void linkCopy(InputStream library) throws IOException {
    String parent = System.getProperty(FOLDER_PROPERTY, System.getProperty("java.io.tmpdir"));
    Path folder = Files.createTempDirectory(Path.of(parent).toAbsolutePath(), "lance-indexer-");
    Path copy = folder.resolve(FILE_NAME);
    try {
      Files.copy(library, copy);
      System.load(copy.toString());
    } finally {
      Files.deleteIfExists(copy);
      Files.delete(folder);
    }
  }

  private static String platform() {
    String system = System.getProperty("os.name").toLowerCase(Locale.ROOT);
    String architecture = System.getProperty("os.arch");
    return (system.startsWith("mac") ? "macos" : system)
        + "-"
        + architecture.replace("amd64", "x86_64").replace("arm64", "aarch64");
  }

  private static native void start(int logLevel);
}
