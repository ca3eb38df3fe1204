package io.lanceindexer.cli;

import static java.util.stream.Collectors.joining;
import static java.util.stream.Collectors.toList;

import com.grack.nanojson.JsonObject;
import com.grack.nanojson.JsonParser;
import com.grack.nanojson.JsonParserException;
import com.grack.nanojson.JsonWriter;
import io.lanceindexer.Committed;
import io.lanceindexer.Maintained;
import io.lanceindexer.SavedBuild;
import io.lanceindexer.Tuned;
import io.lanceindexer.Verdict;
import java.nio.file.Path;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.StringJoiner;

/** What a job came to, for people and as JSON. */
final class Outcome {
  private final JsonObject fields;
  private final String text;

  private Outcome(JsonObject fields, String text) {
    this.fields = fields;
    this.text = text;
  }

  static Outcome of(Committed committed) {
    String index =
        String.format(
            "%s (%s on %s) in version %s",
            committed.name(), committed.indexType(), committed.column(), committed.version());
    return new Outcome(
        parse(committed.toJson()),
        committed.changed()
            ? String.format(
                "Committed %s: %s, %s, %s",
                index,
                Units.count(committed.rows(), "row"),
                Units.count(committed.segments().size(), "new segment"),
                Units.size(committed.sizeBytes()))
            : "Nothing to do for " + index);
  }

  static Outcome of(List<Committed> indexes) {
    List<Outcome> each = indexes.stream().map(Outcome::of).collect(toList());
    return new Outcome(
        new JsonObject(Map.of("indexes", each.stream().map(one -> one.fields).collect(toList()))),
        each.stream().map(Outcome::text).collect(joining(System.lineSeparator())));
  }

  static Outcome of(Maintained done) {
    return new Outcome(parse(done.toJson()), MaintainedText.of(done));
  }

  static Outcome of(SavedBuild build, Path file) {
    String name = build.plan().indexName();
    long rows = build.plan().rows();
    return new Outcome(
        JsonObject.builder()
            .value("name", name)
            .value("file", file.toString())
            .value("rows", rows)
            .done(),
        "Built " + name + " on " + Units.count(rows, "row") + ", to be committed from " + file);
  }

  static Outcome of(Verdict verdict) {
    StringJoiner text = new StringJoiner(System.lineSeparator() + "  ");
    String judgement = verdict.isRight() ? "right" : "wrong";
    text.add(verdict.name() + " is " + judgement + " in version " + verdict.version());
    verdict.faults().forEach(fault -> text.add("fault: " + fault));
    verdict.notes().forEach(text::add);
    return new Outcome(parse(verdict.toJson()), text.toString());
  }

  static Outcome of(Tuned tuned) {
    String options =
        tuned.options().entrySet().stream()
            .map(option -> "--with " + option.getKey() + "=" + option.getValue())
            .collect(joining(" "));
    return new Outcome(
        parse(tuned.toJson()),
        String.format(
            Locale.ROOT,
            "%s %s:%n  %s%nRecall@%d is %.3f, over %d queries in version %d",
            tuned.name(),
            tuned.reached()
                ? "reaches the recall most cheaply with these options"
                : "does not reach the recall, and comes nearest with these options",
            options,
            tuned.limit(),
            tuned.recall(),
            tuned.queries(),
            tuned.version()));
  }

  /** Adds where the time went. */
  Outcome withTimes(StageClock clock) {
    Map<String, Double> stages = clock.secondsByStage();
    double total = stages.values().stream().mapToDouble(Double::doubleValue).sum();
    JsonObject seconds = new JsonObject();
    stages.forEach((stage, time) -> seconds.put(stage, toMillisecond(time)));
    seconds.put("total", toMillisecond(total));
    JsonObject timed = new JsonObject(fields);
    timed.put("seconds", seconds);

    long rows = fields.getLong("rows");
    String summary =
        String.format(
            "Took %s%s: %s",
            Units.time(total),
            rows == 0 ? "" : " (" + Units.rate(rows / total, "rows") + ")",
            stages.entrySet().stream()
                .map(stage -> stage.getKey() + " " + Units.time(stage.getValue()))
                .collect(joining(", ")));
    return new Outcome(timed, text + System.lineSeparator() + summary);
  }

  String json() {
    return JsonWriter.string(fields);
  }

  String text() {
    return text;
  }

  private static double toMillisecond(double seconds) {
    return Math.round(seconds * 1000) / 1000.0;
  }

  private static JsonObject parse(String json) {
    try {
      return JsonParser.object().from(json);
    } catch (JsonParserException e) {
      throw new IllegalStateException(e);
    }
  }
}
