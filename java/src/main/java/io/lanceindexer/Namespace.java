package io.lanceindexer;

import com.grack.nanojson.JsonObject;
import com.grack.nanojson.JsonWriter;
import io.lanceindexer.internal.jni.Json;
import io.lanceindexer.internal.jni.Native;
import io.lanceindexer.internal.jni.NativeHandle;
import io.lanceindexer.internal.jni.NativeLibrary;
import java.io.Serializable;
import java.lang.reflect.InvocationTargetException;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.function.Function;
import java.util.stream.Collectors;
import org.jspecify.annotations.Nullable;

/**
 * A Lance namespace: the catalog in which tables have names. Immutable.
 *
 * <pre>{@code
 * Namespace lake = Namespace.of("rest", Map.of("uri", "https://catalog.example.com"));
 * TableSettings docs = TableSettings.of(lake, "db.docs");
 * }</pre>
 *
 * <p>An id is the parts of a name, and the root's is empty. The serialized form holds the options,
 * and so any token among them.
 */
public final class Namespace implements Serializable {
  private static final long serialVersionUID = 1L;

  private final String implementation;
  private final Map<String, String> options;
  private transient @Nullable TableResolver resolver;

  private Namespace(String implementation, Map<String, String> options) {
    this.implementation = implementation;
    this.options = Map.copyOf(options);
  }

  /**
   * A namespace that has not been contacted yet.
   *
   * @param implementation {@code dir}, {@code rest}, or the class name of a {@link TableResolver}
   * @param options such as {@code root} for the first, and {@code uri} and {@code headers.NAME} for
   *     the second
   */
  public static Namespace of(String implementation, Map<String, String> options) {
    Map<String, String> own = new HashMap<>(options);
    if (implementation.equals("dir")) {
      own.computeIfPresent("root", (key, root) -> TableSettings.of(root).uri());
    } else if (!implementation.equals("rest") && !implementation.contains(".")) {
      throw unknown(implementation);
    }
    return new Namespace(implementation, own);
  }

  /** Splits a name such as {@code db.docs}. A part in backticks may have dots. */
  public static List<String> parseName(String text) {
    return TableNames.parse(text);
  }

  /** The text that {@link #parseName} turns into this id. */
  public static String formatName(List<String> id) {
    return TableNames.format(id);
  }

  /** Adds defaults for the {@code storage.} options, with which {@code dir} reads its root. */
  public Namespace storageOptions(Map<String, String> storageOptions) {
    Map<String, String> all = new HashMap<>(options);
    storageOptions.forEach((name, value) -> all.putIfAbsent("storage." + name, value));
    return new Namespace(implementation, all);
  }

  /** {@code dir}, {@code rest} or a class name. */
  public String implementation() {
    return implementation;
  }

  /** The options, with any credentials among them. */
  public Map<String, String> options() {
    return options;
  }

  /** The names of the namespaces in {@code parent}, in order. */
  public List<String> listNamespaces(List<String> parent) {
    return sorted(
        isNative()
            ? Json.strings(call("list_namespaces", parent), "names")
            : askResolver(catalog -> catalog.listNamespaces(parent)));
  }

  /** The names of the tables in {@code parent}, in order. */
  public List<String> listTables(List<String> parent) {
    return sorted(
        isNative()
            ? Json.strings(call("list_tables", parent), "names")
            : askResolver(catalog -> catalog.listTables(parent)));
  }

  /** Whether the catalog has this namespace. */
  public boolean namespaceExists(List<String> id) {
    if (isNative()) {
      return isFound(() -> call("check_namespace", id));
    }
    int last = id.size() - 1;
    return id.isEmpty()
        || (namespaceExists(id.subList(0, last))
            && listNamespaces(id.subList(0, last)).contains(id.get(last)));
  }

  /** Whether the catalog has this table. */
  public boolean tableExists(List<String> id) {
    return isFound(() -> locate(id));
  }

  /**
   * Asks the catalog where a table is, and for its keys.
   *
   * @throws NotFoundException if it has no such table
   */
  public TableLocation locate(List<String> id) {
    return isNative()
        ? TableLocation.fromJson(call("locate", id))
        : askResolver(catalog -> Objects.requireNonNull(catalog.resolve(id), "it gave null"));
  }

  /**
   * Creates a namespace in one that exists.
   *
   * @throws AlreadyExistsException if there is one of that name
   */
  public void createNamespace(List<String> id) {
    call("create_namespace", id);
  }

  /** Drops a namespace, which must be empty. */
  public void dropNamespace(List<String> id) {
    call("drop_namespace", id);
  }

  /** Drops a table, and has the catalog delete its files. */
  public void dropTable(List<String> id) {
    call("drop_table", id);
  }

  /** Whether the native library talks to it. */
  boolean isNative() {
    return !implementation.contains(".");
  }

  Map<String, Object> toJson() {
    return Map.of("implementation", implementation, "options", options);
  }

  private JsonObject call(String name, List<String> id) {
    if (!isNative()) {
      throw new InvalidInputException(implementation + " only finds tables, and changes nothing");
    }
    NativeLibrary.load(LanceIndexerException::new);
    String call = JsonWriter.string(Map.of(name, List.copyOf(id)));
    try (NativeHandle handle =
        new NativeHandle(() -> Native.openNamespace(JsonWriter.string(toJson())))) {
      return Json.parse(Native.callNamespace(handle.id(), call));
    }
  }

  private <T> T askResolver(Function<TableResolver, T> question) {
    try {
      return question.apply(resolver());
    } catch (LanceIndexerException e) {
      throw e;
    } catch (RuntimeException e) {
      throw failed(e);
    }
  }

  private synchronized TableResolver resolver() {
    if (resolver == null) {
      ClassLoader loader =
          Objects.requireNonNullElse(
              Thread.currentThread().getContextClassLoader(), getClass().getClassLoader());
      try {
        resolver =
            Class.forName(implementation, false, loader)
                .asSubclass(TableResolver.class)
                .getConstructor(Map.class)
                .newInstance(options);
      } catch (InvocationTargetException e) {
        throw failed(Objects.requireNonNullElse(e.getCause(), e));
      } catch (ReflectiveOperationException | ClassCastException e) {
        throw unknown(implementation);
      }
    }
    return resolver;
  }

  private StorageException failed(Throwable cause) {
    StorageException failure = new StorageException(implementation + " failed: " + cause);
    failure.addSuppressed(cause);
    return failure;
  }

  private static InvalidInputException unknown(String implementation) {
    return new InvalidInputException(
        "unknown namespace '"
            + implementation
            + "'; give dir, rest, or a TableResolver class that is on the class path and has a"
            + " public constructor that takes a Map");
  }

  private static boolean isFound(Runnable lookUp) {
    try {
      lookUp.run();
      return true;
    } catch (NotFoundException e) {
      return false;
    }
  }

  private static List<String> sorted(List<String> names) {
    return names.stream().sorted().collect(Collectors.toUnmodifiableList());
  }

  @Override
  public boolean equals(@Nullable Object other) {
    return other instanceof Namespace && toJson().equals(((Namespace) other).toJson());
  }

  @Override
  public int hashCode() {
    return toJson().hashCode();
  }

  /** The implementation alone. */
  @Override
  public String toString() {
    return implementation;
  }
}
