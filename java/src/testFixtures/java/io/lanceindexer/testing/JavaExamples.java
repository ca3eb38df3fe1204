package io.lanceindexer.testing;

import static java.util.stream.Collectors.joining;
import static org.junit.jupiter.api.Assertions.assertEquals;

import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.lang.reflect.InvocationTargetException;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Stream;
import javax.tools.ToolProvider;

/** The manual's Java examples, compiled together and outside the project's packages. */
public final class JavaExamples {
  private static final List<String> IMPORTS =
      List.of("io.lanceindexer.*", "java.time.*", "java.util.*");

  private final List<Example> examples;
  private final ClassLoader classes;

  /**
   * Compiles each example as the body of a method.
   *
   * @param variables what the examples take as given, as a parameter list
   */
  public JavaExamples(List<Example> examples, Path folder, String variables, String... imports)
      throws IOException {
    this.examples = examples;
    StringBuilder source =
        new StringBuilder(
            Stream.concat(IMPORTS.stream(), Stream.of(imports))
                .map(name -> "import " + name + ";\n")
                .collect(joining()));
    source.append("public class Examples {\n");
    for (int at = 0; at < examples.size(); at++) {
      String code = examples.get(at).code();
      List<String> parameters = new ArrayList<>();
      for (String variable : variables.split(", ")) {
        // An example may declare a variable that the others take as given.
        boolean declares = code.matches("(?s).*\\w " + variable.split(" ")[1] + " =.*");
        parameters.add(declares ? variable + "Given" : variable);
      }
      source.append(
          String.format(
              "public static void run%s(%s) throws Exception {%n%s}%n",
              at, String.join(", ", parameters), code));
    }
    classes = compile("Examples", source.append("}\n").toString(), folder);
  }

  /** Compiles one source file against the class path of the tests. */
  public static ClassLoader compile(String name, String source, Path folder) throws IOException {
    Path file = Files.writeString(folder.resolve(name + ".java"), source);
    ByteArrayOutputStream errors = new ByteArrayOutputStream();
    int status =
        ToolProvider.getSystemJavaCompiler()
            .run(
                null,
                errors,
                errors,
                "-proc:none",
                "-nowarn",
                "-encoding",
                "UTF-8",
                file.toString());
    assertEquals(0, status, errors::toString);
    return new URLClassLoader(
        new URL[] {folder.toUri().toURL()}, JavaExamples.class.getClassLoader());
  }

  /** Runs an example with a value for each variable. */
  public void run(Example example, Object... values) throws ReflectiveOperationException {
    String method = "run" + examples.indexOf(example);
    try {
      Stream.of(classes.loadClass("Examples").getMethods())
          .filter(candidate -> candidate.getName().equals(method))
          .findAny()
          .orElseThrow()
          .invoke(null, values);
    } catch (InvocationTargetException e) {
      throw new AssertionError(example + " failed", e.getCause());
    }
  }
}
