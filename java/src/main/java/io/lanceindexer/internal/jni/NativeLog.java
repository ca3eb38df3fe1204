package io.lanceindexer.internal.jni;

import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Writes Rust's log to SLF4J, under {@code io.lanceindexer.rust} and the Rust module's path. Levels
 * are numbered as in Rust's {@code log} crate, from 1 for errors to 5 for traces.
 */
final class NativeLog {
  private static final String ROOT = "io.lanceindexer.rust";

  private NativeLog() {}

  /** The most detailed level that is enabled, or 0. */
  static int level() {
    Logger log = LoggerFactory.getLogger(ROOT);
    boolean[] enabled = {
      log.isErrorEnabled(),
      log.isWarnEnabled(),
      log.isInfoEnabled(),
      log.isDebugEnabled(),
      log.isTraceEnabled()
    };
    int level = 0;
    while (level < enabled.length && enabled[level]) {
      level++;
    }
    return level;
  }

  /** Called by {@code logging.rs}, on a Java thread that is inside a native method. */
  static void write(int level, String module, String message) {
    Logger log = LoggerFactory.getLogger(ROOT + "." + module.replace("::", "."));
    switch (level) {
      case 1:
        log.error(message);
        break;
      case 2:
        log.warn(message);
        break;
      case 3:
        log.info(message);
        break;
      case 4:
        log.debug(message);
        break;
      default:
        log.trace(message);
    }
  }
}
