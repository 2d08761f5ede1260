package kiln;

import java.lang.ref.PhantomReference;
import java.lang.ref.ReferenceQueue;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.LongConsumer;

/**
 * A native object, which is freed once it is closed and no call is using it. It is closed at the latest when its owner
 * has been collected. (Android has no java.lang.ref.Cleaner before API 33.)
 */
final class Handle extends PhantomReference<Object> {
    private static final int CLOSED = 1, USER = 2;
    private static final ReferenceQueue<Object> abandoned = new ReferenceQueue<>();
    private static final Set<Handle> unfreed = ConcurrentHashMap.newKeySet();

    static {
        Thread cleaner = new Thread(Handle::closeAbandoned, "kiln-cleaner");
        cleaner.setDaemon(true);
        cleaner.start();
    }

    private final long pointer;
    private final LongConsumer free;
    private final AtomicInteger state = new AtomicInteger();

    /** {@code free} must not refer to {@code owner}, which could then never be collected. */
    Handle(Object owner, long pointer, LongConsumer free) {
        super(owner, abandoned);
        this.pointer = pointer;
        this.free = free;
        unfreed.add(this);
    }

    /** The pointer, which is valid until {@link #release}; or 0 if it is closed. */
    long acquire() {
        for (int seen; ((seen = state.get()) & CLOSED) == 0;)
            if (state.compareAndSet(seen, seen + USER)) return pointer;
        return 0;
    }

    /** Acts on the object unless it has been freed. A closed one may still be in a call that is to be cancelled. */
    void unlessFreed(LongConsumer action) {
        int seen;
        do {
            if ((seen = state.get()) == CLOSED) return;
        } while (!state.compareAndSet(seen, seen + USER));
        try {
            action.accept(pointer);
        } finally {
            release();
        }
    }

    void release() {
        if (state.addAndGet(-USER) == CLOSED) destroy();
    }

    void close() {
        if (state.getAndUpdate(seen -> seen | CLOSED) == 0) destroy();
    }

    private void destroy() {
        clear();
        free.accept(pointer);
        unfreed.remove(this);
    }

    private static void closeAbandoned() {
        while (true) {
            try {
                ((Handle)abandoned.remove()).close();
            } catch (InterruptedException ignored) {
                // It serves the whole process, so it goes on.
            }
        }
    }
}
