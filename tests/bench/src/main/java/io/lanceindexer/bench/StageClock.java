package io.lanceindexer.bench;

import io.lanceindexer.ProgressListener;
import io.lanceindexer.Stage;
import java.util.LinkedHashMap;
import java.util.Locale;
import java.util.Map;

/**
 * Shares a build's time, and the whole process's CPU time, among its stages. Opening the table
 * counts as planning, and closing it as committing.
 */
final class StageClock implements ProgressListener {
  private final Map<String, Double> seconds = new LinkedHashMap<>();
  private final Map<String, Double> cpuSeconds = new LinkedHashMap<>();
  private Stage running = Stage.PLAN;
  private long cpuSince = cpuNanos();
  private long since = System.nanoTime();

  @Override
  public void onProgress(Stage stage, int done, int total) {
    if (stage != running) {
      charge();
      running = stage;
    }
  }

  Map<String, Object> stop() {
    charge();
    double whole = seconds.values().stream().mapToDouble(Double::doubleValue).sum();
    return Map.of("seconds", whole, "stages", seconds, "cpu", cpuSeconds);
  }

  private void charge() {
    String name = running.name().toLowerCase(Locale.ROOT);
    long now = System.nanoTime();
    long cpuNow = cpuNanos();
    seconds.merge(name, (now - since) / 1e9, Double::sum);
    cpuSeconds.merge(name, (cpuNow - cpuSince) / 1e9, Double::sum);
    since = now;
    cpuSince = cpuNow;
  }

  private static long cpuNanos() {
    return ProcessHandle.current().info().totalCpuDuration().orElseThrow().toNanos();
  }
}
