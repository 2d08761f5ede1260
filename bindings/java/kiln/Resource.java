package kiln;

import java.lang.ref.Reference;
import java.util.function.LongConsumer;
import java.util.function.LongFunction;

/** Holds native memory until it is closed, or else until it is collected. */
public abstract class Resource implements AutoCloseable {
    final Handle handle;

    Resource(long pointer, LongConsumer free) { handle = new Handle(this, pointer, free); }

    /**
     * Calls that are under way on other threads run to their end, and later ones throw {@link IllegalStateException}.
     * Closing again does nothing.
     */
    @Override
    public void close() {
        handle.close();
    }

    final long acquire() {
        long pointer = handle.acquire();
        Reference.reachabilityFence(this);
        if (pointer == 0) throw new IllegalStateException("the " + getClass().getSimpleName() + " is closed");
        return pointer;
    }

    final <T> T with(LongFunction<T> call) {
        long pointer = acquire();
        try {
            return call.apply(pointer);
        } finally {
            handle.release();
        }
    }
}
