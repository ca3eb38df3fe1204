/** The command line. Its arguments, output and exit codes are public; its classes are not. */
@NullMarked
package io.lanceindexer.cli;

import org.jspecify.annotations.NullMarked;
