package io.lanceindexer;

import io.lanceindexer.internal.Exchange;
import io.lanceindexer.internal.NativeHandle;
import io.lanceindexer.internal.Queries;
import io.lanceindexer.internal.Stages;
import java.util.List;

/** Runs the internal stages on a builder's table. */
final class TableStages extends Stages {
  private final NativeHandle table;
  private final TableSettings settings;

  TableStages(NativeHandle table, TableSettings settings) {
    this.table = table;
    this.settings = settings;
  }

  @Override
  public Exchange newExchange(long memoryBudget) {
    String folder = settings.spillFolder().orElse(System.getProperty("java.io.tmpdir"));
    return new NativeExchange(table, memoryBudget, folder);
  }

  @Override
  public byte[] planVerify(String name) {
    return Native.planVerify(table.id(), name);
  }

  @Override
  public int checkCount(byte[] plan) {
    return Native.readVerifyPlan(plan);
  }

  @Override
  public byte[] runCheck(byte[] plan, int check) {
    return Native.runCheck(table.id(), plan, check);
  }

  @Override
  public Verdict concludeVerify(byte[] plan, List<byte[]> checks) {
    return new Verdict(
        Json.parse(Native.concludeVerify(table.id(), plan, checks.toArray(byte[][]::new))));
  }

  @Override
  protected Queries queries() {
    return new TableQueries(table, /* portable= */ true);
  }
}
