package io.lanceindexer.testing;

import static org.junit.jupiter.api.Assertions.assertEquals;

import io.lanceindexer.internal.jni.NativeHandle;
import org.junit.jupiter.api.extension.AfterEachCallback;
import org.junit.jupiter.api.extension.BeforeEachCallback;
import org.junit.jupiter.api.extension.ExtensionContext;
import org.junit.jupiter.api.extension.ExtensionContext.Namespace;
import org.junit.jupiter.api.extension.ParameterContext;
import org.junit.jupiter.api.extension.ParameterResolver;

/**
 * Gives each {@link TempTable} parameter a table of its own, and fails a test that leaves a
 * builder, a reader or another native handle open.
 *
 * <p>A table is deleted after its test, or after the class if {@code @BeforeAll} took it. Handles
 * are counted for the whole JVM, so tests that open them must not run in parallel within one.
 */
public final class LanceExtension
    implements BeforeEachCallback, AfterEachCallback, ParameterResolver {
  private static final Namespace NAMESPACE = Namespace.create(LanceExtension.class);
  private static final String OPEN_BEFORE = "open before";

  /** For {@code @ExtendWith}. */
  public LanceExtension() {}

  @Override
  public void beforeEach(ExtensionContext context) {
    context.getStore(NAMESPACE).put(OPEN_BEFORE, NativeHandle.liveCount());
  }

  @Override
  public void afterEach(ExtensionContext context) {
    // JUnit also calls this when an earlier extension failed before this one had counted.
    Integer before = context.getStore(NAMESPACE).get(OPEN_BEFORE, Integer.class);
    if (before != null) {
      assertEquals(
          before.intValue(),
          NativeHandle.liveCount(),
          "a test must close the builders and readers that it opens; open native handles");
    }
  }

  @Override
  public boolean supportsParameter(ParameterContext parameter, ExtensionContext context) {
    return parameter.getParameter().getType() == TempTable.class;
  }

  @Override
  public TempTable resolveParameter(ParameterContext parameter, ExtensionContext context) {
    TempFolder folder = new TempFolder();
    context.getStore(NAMESPACE).put(folder, folder);
    return new TempTable(folder.table());
  }
}
