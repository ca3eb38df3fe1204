package io.lanceindexer.spark.internal.task;

import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import scala.Tuple2;
import scala.collection.Iterable;
import scala.collection.Iterator;
import scala.collection.mutable.ListBuffer;

/** Copies Scala's collections. Its own converters moved between 2.12 and 2.13. */
public final class ScalaCollections {
  private ScalaCollections() {}

  public static <T> List<T> list(Iterable<T> items) {
    List<T> list = new ArrayList<>();
    for (Iterator<T> all = items.iterator(); all.hasNext(); ) {
      list.add(all.next());
    }
    return list;
  }

  /** Spark takes this for a {@code Seq} on both lines. */
  public static <T> scala.collection.immutable.List<T> seq(List<? extends T> items) {
    ListBuffer<T> buffer = new ListBuffer<>();
    items.forEach(buffer::$plus$eq);
    return buffer.toList();
  }

  public static <K, V> Map<K, V> map(Iterable<Tuple2<K, V>> pairs) {
    Map<K, V> map = new LinkedHashMap<>();
    list(pairs).forEach(pair -> map.put(pair._1(), pair._2()));
    return map;
  }
}
