package kiln;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.concurrent.atomic.AtomicLong;

/** Direct buffers: the caller's, and those over the engine's memory. */
final class Buffers {
    private static final long BYTES_BETWEEN_COLLECTIONS = 256 << 20;
    private static final AtomicLong lentSinceCollection = new AtomicLong();

    private Buffers() {}

    /** Zeros, for an array of this shape. */
    static ByteBuffer allocate(Type type, int... shape) {
        double bytes = type.getSize();
        for (int size : shape) {
            if (size < 0) throw KilnException.invalid("a size cannot be " + size);
            bytes *= size;
        }
        if (bytes > Integer.MAX_VALUE) throw KilnException.invalid("a buffer cannot hold 2 GiB or more");
        return ByteBuffer.allocateDirect((int)bytes).order(ByteOrder.nativeOrder());
    }

    /** The bytes from the position to the limit, whatever the caller does to those later. */
    static ByteBuffer remainderOf(ByteBuffer buffer, Type type) {
        if (!buffer.isDirect()) throw KilnException.invalid("the buffer must be direct, as from allocateDirect()");
        if (type.getSize() == 0) throw KilnException.invalid("a buffer cannot hold elements of type " + type);
        if (type.getSize() > 1 && buffer.order() != ByteOrder.nativeOrder())
            throw KilnException.invalid("a buffer of " + type + " needs order(ByteOrder.nativeOrder())");
        return buffer.slice();
    }

    /** With a position of its own. It keeps {@code memory} reachable. */
    static ByteBuffer viewOf(ByteBuffer memory) { return memory.duplicate().order(ByteOrder.nativeOrder()); }

    /** Nothing can take a buffer back, so the tensor's memory stays until the buffer has been collected. */
    static ByteBuffer lend(Tensor tensor) {
        Handle owner = tensor.handle;
        long pointer = tensor.acquire();
        ByteBuffer buffer;
        try {
            buffer = Native.map(pointer);
        } catch (Throwable failure) {
            owner.release();
            throw failure;
        }
        int bytes = buffer.capacity();
        new Handle(buffer, pointer, mapped -> {
            Native.unmap(mapped);
            owner.release();
            lentSinceCollection.updateAndGet(lent -> Math.max(lent - bytes, 0));
        });
        // The collector does not see this memory. The JDK prompts it likewise for its own direct buffers.
        if (lentSinceCollection.addAndGet(bytes) > BYTES_BETWEEN_COLLECTIONS) {
            lentSinceCollection.set(0);
            Runtime.getRuntime().gc();
        }
        return buffer;
    }
}
