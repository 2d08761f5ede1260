package kiln;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CancellationException;

/**
 * The functions of libkiln_jni. Text crosses as UTF-8 bytes, since JNI's own strings are in a variant of it that
 * differs outside the Basic Multilingual Plane.
 */
final class Native {
    static { System.loadLibrary("kiln_jni"); }

    private Native() {}

    /** With a NUL at the end. Text that would arrive as another name is refused. */
    static byte[] encode(String text) {
        if (text.codePoints().anyMatch(c -> c == 0 || Character.getType(c) == Character.SURROGATE))
            throw KilnException.invalid("text cannot hold a NUL or half of a surrogate pair");
        return (text + '\0').getBytes(UTF_8);
    }

    static String decode(byte[] text) { return text == null ? null : new String(text, UTF_8); }

    static List<String> decode(byte[][] texts) {
        List<String> decoded = new ArrayList<>(texts.length);
        for (byte[] text : texts) decoded.add(decode(text));
        return decoded;
    }

    /** Called by the library. */
    static void fail(int status, byte[] message) {
        KilnException.Status cause = KilnException.Status.values()[status - 1];
        if (cause == KilnException.Status.CANCELLED) throw new CancellationException(decode(message));
        throw new KilnException(cause, decode(message));
    }

    static native byte[] version();
    static native byte[][] deviceIdsAndNames();

    static native long loadFile(byte[] path);
    static native long loadBytes(byte[] bytes);
    static native long loadDescriptor(int descriptor, long offset, long size);
    static native void releaseModel(long model);
    static native byte[][] portNames(long model, boolean outputs);
    static native int portType(long model, boolean output, int index);
    static native long[] portShape(long model, boolean output, int index);
    static native byte[][] portDimensionNames(long model, boolean output, int index);
    static native byte[][] metadata(long model, int index);

    static native long wrap(ByteBuffer memory, int type, int[] shape);
    static native long createStrings(byte[] strings, int count, int[] shape);
    static native long cast(long tensor, int type);
    static native void releaseTensor(long tensor);
    static native int tensorType(long tensor);
    static native long[] tensorShape(long tensor);
    static native Object toArray(long tensor, int type);
    static native ByteBuffer map(long tensor);
    static native void unmap(long tensor);

    static native long createSession(long model, byte[] device, byte[] cache, byte[] shippedCache, boolean fp16,
                                     int tuning, int threads);
    static native void releaseSession(long session);
    static native byte[] sessionDevice(long session);
    /** {@code tensors} has the inputs, and then the outputs, where a 0 is replaced by a new tensor. */
    static native void run(long session, long[] tensors, int inputCount, long cancellation);
    static native void cancelSession(long session);
    static native long createCancellation();
    static native void setCancellation(long cancellation);
    static native void releaseCancellation(long cancellation);

    static native long createUpscaler(long model, byte[] device, byte[] cache, byte[] shippedCache, boolean fp16,
                                      int tuning, int threads, boolean fp32, double scale, int tile);
    static native void releaseUpscaler(long upscaler);
    static native long[] outputSize(long upscaler, int width, int height);
    /** A form is the width, height, channels, type and bytes from one row to the next. */
    static native void upscale(long upscaler, ByteBuffer input, int[] inputForm, ByteBuffer output, int[] outputForm);
    static native void cancelUpscaler(long upscaler, boolean cancelled);
}
