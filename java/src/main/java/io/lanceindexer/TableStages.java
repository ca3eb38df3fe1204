package io.lanceindexer;

import io.lanceindexer.internal.Exchange;
import io.lanceindexer.internal.NativeHandle;
import io.lanceindexer.internal.Queries;
import io.lanceindexer.internal.Stages;
import java.util.List;

/** Runs the internal stages on a builder's table. */
final class TableStages extends Stages {
  private final NativeHandle table;
  private final String spillFolder;

  TableStages(NativeHandle table, String spillFolder) {
    this.table = table;
    this.spillFolder = spillFolder;
  }

  @Override
  public byte[] draft(Request request, boolean engineSorts) {
    return Native.draft(table.id(), request.toJson(), engineSorts);
  }

  @Override
  public int draftTaskCount(byte[] draft) {
    return Native.readDraft(draft);
  }

  @Override
  public byte[] runDraftTask(byte[] draft, int task) {
    return Native.runDraftTask(table.id(), draft, task);
  }

  @Override
  public byte[] advanceDraft(byte[] draft, List<byte[]> results) {
    return Native.advanceDraft(table.id(), draft, results.toArray(byte[][]::new));
  }

  @Override
  public Plan planOfDraft(byte[] draft) {
    return new Plan(Native.planOfDraft(draft));
  }

  @Override
  public Exchange newExchange(long memoryBudget) {
    return new NativeExchange(table, memoryBudget, spillFolder);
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
