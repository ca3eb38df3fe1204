package io.lanceindexer.spark;

import static org.assertj.core.api.Assertions.assertThat;

import io.lanceindexer.spark.internal.task.Cores;
import org.apache.spark.SparkConf;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class CoresTest {
  /** Spark's default parallelism before any executor has come. */
  private static final int AT_START = 2;

  @ParameterizedTest
  @CsvSource({
    "master=local[2] executor.instances=50, 2, 2",
    "master=local[2] task.cpus=4, 1, 2",
    "master=local, 2, 1",
    "master=local[*] executor.cores=1, 2, 0",
    "master=spark://m, 2, 0",
    "master=spark://m cores.max=96 executor.cores=8, 96, 8",
    "master=yarn executor.instances=50, 50, 1",
    "master=k8s://m executor.instances=50 executor.cores=4 task.cpus=2, 100, 4",
    "master=yarn dynamicAllocation.enabled=true dynamicAllocation.maxExecutors=30, 30, 1",
    "master=yarn dynamicAllocation.enabled=true dynamicAllocation.maxExecutors=2147483647, 2, 1",
    "master=yarn dynamicAllocation.enabled=true executor.cores=4, 2, 4"
  })
  void countsTheCoresThatWereAskedFor(String settings, int slots, int ofExecutor) {
    SparkConf conf = new SparkConf(/* loadDefaults= */ false);
    for (String setting : settings.split(" ", -1)) {
      String[] parts = setting.split("=", 2);
      conf.set("spark." + parts[0], parts[1]);
    }
    assertThat(Cores.slots(conf, AT_START)).isEqualTo(slots);
    assertThat(Cores.ofExecutor(conf).orElse(0)).isEqualTo(ofExecutor);
  }
}
