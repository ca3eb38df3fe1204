package io.lanceindexer.spark;

import static org.assertj.core.api.Assertions.assertThat;

import io.lanceindexer.testing.TrainedInRounds;
import org.junit.jupiter.api.Test;

class TrainingTest extends SparkTestBase {
  @Test
  void eachRoundOfTrainingIsAJobOfSeveralTasks() {
    TrainedInRounds.writeTable(path);

    table
        .taskMemoryBudget(TrainedInRounds.TASK_MEMORY)
        .create("near", "vector", TrainedInRounds.TYPE)
        .options(TrainedInRounds.OPTIONS)
        .execute();

    assertThat(TaskProbe.stagesOf("train")).hasSize(2).allMatch(tasks -> tasks.size() > 1);
    TrainedInRounds.assertTrained(path);
  }

  @Test
  void eachLargeSampleOfABTreeIsATask() {
    write("pa.table({'x': np.random.default_rng(0).permutation(20_000)})", 2500);

    table
        .create("i", "x", "btree")
        .option("num_segments", 2)
        .option("build_partitions", 64)
        .execute();

    assertThat(TaskProbe.stagesOf("train")).hasSize(1).allMatch(tasks -> tasks.size() == 2);
    assertAnswersAsScan("i", "x");
  }
}
