package io.lanceindexer.flink.internal.sink;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.Serializable;
import java.util.UUID;
import org.apache.flink.api.common.JobInfo;
import org.apache.flink.configuration.ReadableConfig;
import org.apache.flink.configuration.StateRecoveryOptions;

/** One submission of a job with the sink, and how it treats the state that it is started from. */
public final class Submission implements Serializable {
  private static final long serialVersionUID = 1L;

  /** A highly available application has the same job ID each time that it is submitted. */
  private final UUID salt = UUID.randomUUID();

  final boolean allowsMismatch;

  /** Whether Flink owns the savepoint, and so deletes it if the job fails for good. */
  final boolean claimsSavepoint;

  /** With {@code allowsMismatch}, the job goes on although the table does not match its state. */
  public Submission(ReadableConfig configuration, boolean allowsMismatch) {
    this.allowsMismatch = allowsMismatch;
    claimsSavepoint = configuration.get(StateRecoveryOptions.RESTORE_MODE).name().equals("CLAIM");
  }

  /** It stays the same through failovers, and changes with a restore by the user. */
  UUID id(JobInfo job) {
    return UUID.nameUUIDFromBytes((salt + "/" + job.getJobId()).getBytes(UTF_8));
  }
}
