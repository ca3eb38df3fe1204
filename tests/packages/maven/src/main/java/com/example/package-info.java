/** A project that knows lance-indexer only by its Maven coordinates. */
package com.example;
