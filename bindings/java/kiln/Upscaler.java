package kiln;

import java.nio.ByteBuffer;

/** Enlarges pictures of any size with a picture-to-picture model, in tiles that fit the device. */
public final class Upscaler extends Resource {
    public static final class Options extends kiln.Options {
        /** Of the output; 0: the model's own. */
        public double scale;
        /** The input pixels that a tile has each way; 0: what fits. */
        public int tile;
    }

    /** With the built-in model, which enlarges four times. */
    public Upscaler() { this(new Options()); }

    public Upscaler(Options options) { super(create(0, options), Native::releaseUpscaler); }

    public Upscaler(Model model) { this(model, new Options()); }

    public Upscaler(Model model, Options options) {
        super(model.with(pointer -> create(pointer, options)), Native::releaseUpscaler);
    }

    private static long create(long model, Options options) {
        return Native.createUpscaler(model, Native.encode(options.device), options.cachePath(),
                                     options.shippedCachePath(), options.precision == Options.Precision.FP16,
                                     options.tuning.ordinal(), options.threads,
                                     options.precision == Options.Precision.FP32, options.scale, options.tile);
    }

    /** The result is in a new buffer, with the input's channels and type. */
    public Pixels upscale(Pixels input) {
        int[] size = Tensor.narrow(with(upscaler -> Native.outputSize(upscaler, input.getWidth(), input.getHeight())));
        ByteBuffer buffer = Buffers.allocate(input.getType(), size[0], size[1], input.getChannels());
        return upscale(input, new Pixels(buffer, size[0], size[1], input.getChannels(), input.getType(), 0));
    }

    /** Fills and returns {@code output}, which has the result's size. */
    public Pixels upscale(Pixels input, Pixels output) {
        if (output.memory.isReadOnly()) throw KilnException.invalid("the output's buffer is read-only");
        return with(upscaler -> {
            Native.upscale(upscaler, input.memory, input.form(), output.memory, output.form());
            return output;
        });
    }

    /** Present and later calls soon throw CancellationException. It may be called after close(). */
    public void cancel() { handle.unlessFreed(upscaler -> Native.cancelUpscaler(upscaler, true)); }

    /** Lets it work again, once the cancelled calls have returned. */
    public void uncancel() { handle.unlessFreed(upscaler -> Native.cancelUpscaler(upscaler, false)); }
}
