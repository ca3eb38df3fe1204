package io.lanceindexer.internal.engine;

import com.grack.nanojson.JsonWriter;
import io.lanceindexer.internal.jni.Native;
import java.util.List;
import java.util.stream.Collectors;

/** Starts the jobs of {@code jobs.rs}. The first round has no tasks, and reads nothing. */
public final class FirstRound {
  private FirstRound() {}

  /**
   * A build with its commit, which it reports.
   *
   * @param engineSorts whether the plan may leave the sorting to the engine
   */
  public static Round ofBuild(String request, boolean engineSorts) {
    return of("build", planRequest(request, engineSorts));
  }

  /** Builds of several indexes, with one commit. Each request's text is its JSON. */
  public static Round ofBuilds(List<?> requests) {
    String all = requests.stream().map(Object::toString).collect(Collectors.joining(","));
    return of("build_all", "{\"requests\":[" + all + "]}");
  }

  /** A maintenance of the whole table, which reports what it did. */
  public static Round ofMaintain(String request) {
    return of("maintain", request);
  }

  /** A build that stops before the commit, and reports the saved build. */
  public static Round ofPrepare(String request) {
    return of("prepare", planRequest(request, /* engineSorts= */ false));
  }

  /** A verification, which reports its verdict. */
  public static Round ofVerify(String index) {
    return of("verify", JsonWriter.string(index));
  }

  /** A tuning of a vector index's searches, which reports the options that it chose. */
  public static Round ofTune(String request) {
    return of("tune", request);
  }

  /** A search, which gives rows. */
  public static Round ofSearch(String search) {
    return of("search", "{\"search\":" + search + "}");
  }

  private static String planRequest(String request, boolean engineSorts) {
    return "{\"request\":" + request + ",\"engine_can_sort\":" + engineSorts + "}";
  }

  private static Round of(String job, String request) {
    return new Round(Native.startJob(job, request));
  }
}
