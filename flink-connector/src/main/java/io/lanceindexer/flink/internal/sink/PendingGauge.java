package io.lanceindexer.flink.internal.sink;

import java.lang.reflect.Field;
import java.lang.reflect.InvocationHandler;
import java.lang.reflect.Proxy;
import org.apache.flink.metrics.MetricGroup;
import org.apache.flink.metrics.groups.SinkCommitterMetricGroup;
import org.apache.flink.runtime.metrics.MetricNames;
import org.apache.flink.runtime.metrics.groups.ProxyMetricGroup;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Flink's gauge of a committer's pending committables. Flink registers it again for the copy of its
 * state that each checkpoint takes, keeps the first, and warns of a name collision every time.
 */
final class PendingGauge {
  private static final Logger LOG = LoggerFactory.getLogger(PendingGauge.class);

  private PendingGauge() {}

  /** Has {@code group}, which has the gauge by now, ignore it from here on. No API can do that. */
  static void keepFirst(SinkCommitterMetricGroup group) {
    try {
      Field parent = ProxyMetricGroup.class.getDeclaredField("parentMetricGroup");
      parent.setAccessible(true);
      Object operator = parent.get(group);
      InvocationHandler handler =
          (proxy, method, arguments) ->
              method.getName().equals("gauge")
                      && MetricNames.PENDING_COMMITTABLES.equals(arguments[0])
                  ? arguments[1]
                  : method.invoke(operator, arguments);
      Class<?>[] types = {MetricGroup.class};
      parent.set(group, Proxy.newProxyInstance(types[0].getClassLoader(), types, handler));
    } catch (ReflectiveOperationException | IllegalArgumentException e) {
      // A noisy log is no reason to fail a job.
      LOG.debug("This Flink may warn of its own gauge at each checkpoint", e);
    }
  }
}
