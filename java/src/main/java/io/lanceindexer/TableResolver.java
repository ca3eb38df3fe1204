package io.lanceindexer;

import java.util.List;

/**
 * A catalog that knows where tables are and leaves their commits to the store, such as Glue, Hive
 * or Unity. Give {@link Namespace#of} the name of a class that implements this, and has a public
 * constructor that takes the namespace's options as a {@code Map<String, String>}.
 *
 * <p>Threads share a resolver. The messages of what it throws reach the user, so they must hold no
 * credentials.
 */
public interface TableResolver {
  /**
   * Finds a table by the parts of its name. It is asked again before vended keys expire.
   *
   * @throws NotFoundException if the catalog has no such table
   */
  TableLocation resolve(List<String> id);

  /** The names of the namespaces in {@code parent}, which is empty for the root. */
  default List<String> listNamespaces(List<String> parent) {
    throw new InvalidInputException(getClass().getName() + " does not list namespaces");
  }

  /** The names of the tables in {@code parent}, which is empty for the root. */
  default List<String> listTables(List<String> parent) {
    throw new InvalidInputException(getClass().getName() + " does not list tables");
  }
}
