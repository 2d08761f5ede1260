package kiln;

import java.io.ByteArrayOutputStream;
import java.lang.ref.Reference;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.List;

/** A dense, row-major array in the host's memory. */
public final class Tensor extends Resource {
    final boolean isReadOnly;
    /** For a tensor that the engine made, null until it is asked for. */
    private ByteBuffer memory;

    Tensor(long pointer) {
        super(pointer, Native::releaseTensor);
        isReadOnly = false;
    }

    private Tensor(long pointer, ByteBuffer memory) {
        super(pointer, tensor -> {
            Native.releaseTensor(tensor);
            Reference.reachabilityFence(memory); // a run may outlast this object
        });
        this.memory = memory;
        isReadOnly = memory.isReadOnly();
    }

    /** Over a direct buffer in native byte order, from its position on. Nothing is copied. */
    public static Tensor wrap(ByteBuffer buffer, Type type, int... shape) {
        ByteBuffer memory = Buffers.remainderOf(buffer, type);
        return new Tensor(Native.wrap(memory, type.number, shape.clone()), memory);
    }

    /** Zeros, over a new direct buffer. */
    public static Tensor allocate(Type type, int... shape) { return wrap(Buffers.allocate(type, shape), type, shape); }

    /** A copy of the values. */
    public static Tensor of(float[] values, int... shape) {
        Tensor tensor = allocateFor(values.length, Type.FLOAT32, shape);
        tensor.getBuffer().asFloatBuffer().put(values);
        return tensor;
    }

    public static Tensor of(int[] values, int... shape) {
        Tensor tensor = allocateFor(values.length, Type.INT32, shape);
        tensor.getBuffer().asIntBuffer().put(values);
        return tensor;
    }

    public static Tensor of(long[] values, int... shape) {
        Tensor tensor = allocateFor(values.length, Type.INT64, shape);
        tensor.getBuffer().asLongBuffer().put(values);
        return tensor;
    }

    public static Tensor of(String[] values, int... shape) {
        int[] checked = requireCount(values.length, shape);
        ByteArrayOutputStream strings = new ByteArrayOutputStream();
        for (String value : values) {
            byte[] bytes = Native.encode(value.toString());
            strings.write(bytes, 0, bytes.length);
        }
        return new Tensor(Native.createStrings(strings.toByteArray(), values.length, checked));
    }

    public Type getType() { return with(tensor -> Type.of(Native.tensorType(tensor))); }

    public int[] getShape() { return narrow(with(Native::tensorShape)); }

    /**
     * The elements themselves, in native byte order. The buffer stays valid after the tensor is closed, so a result's
     * memory then waits for the garbage collector.
     */
    public synchronized ByteBuffer getBuffer() {
        return with(tensor -> Buffers.viewOf(memory != null ? memory : (memory = Buffers.lend(this))));
    }

    /** A copy of the elements, converted if they are of another type. */
    public float[] toFloatArray() { return (float[])toArray(Type.FLOAT32); }

    public int[] toIntArray() { return (int[])toArray(Type.INT32); }

    public long[] toLongArray() { return (long[])toArray(Type.INT64); }

    public List<String> toStrings() { return Native.decode((byte[][])toArray(Type.STRING)); }

    /** A copy of another type, as a model in FLOAT16 needs. */
    public Tensor cast(Type type) { return with(tensor -> new Tensor(Native.cast(tensor, type.number))); }

    @Override
    public synchronized void close() {
        super.close();
        memory = null;
    }

    private Object toArray(Type type) { return with(tensor -> Native.toArray(tensor, type.number)); }

    private static Tensor allocateFor(int count, Type type, int[] shape) {
        return allocate(type, requireCount(count, shape));
    }

    private static int[] requireCount(int count, int[] given) {
        int[] shape = given.clone();
        double product = 1;
        for (int size : shape) product *= size;
        if (product == count) return shape;
        throw KilnException.invalid(count + " values do not fit the shape " + Arrays.toString(shape));
    }

    static int[] narrow(long[] shape) { return Arrays.stream(shape).mapToInt(Math::toIntExact).toArray(); }
}
