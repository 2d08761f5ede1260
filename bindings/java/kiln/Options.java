package kiln;

import java.io.File;

/** How to run a model. A session reads them when it is made. */
public class Options {
    public enum Precision {
        /** The model's own types in a session. An upscaler takes fp16 where that is faster. */
        DEFAULT,
        /** An upscaler keeps to the model's own types too. */
        FP32,
        FP16,
    }

    /** As {@code kiln_tuning} in the C API, and in its order. */
    public enum Tuning { FAST, OFF, FULL }

    /** "auto", "cpu", or a back end with an optional index, such as "vulkan" or "opencl:1". */
    public String device = "auto";
    public Precision precision = Precision.DEFAULT;
    public Tuning tuning = Tuning.FAST;
    /** 0: the cores that the process may use. */
    public int threads;
    /**
     * Where compiled kernels and tuning results are kept, in the file kiln.cache. With null it is the user's own cache,
     * which an Android app does not have: give it {@code context.codeCacheDir}.
     */
    public File cacheFolder;
    /** False keeps nothing from one start to the next. */
    public boolean useCache = true;
    /** A cache file that is only read, such as one that came with the app; or null. */
    public File shippedCache;

    final byte[] cachePath() {
        if (!useCache) return Native.encode("none");
        return cacheFolder == null ? null : Native.encode(new File(cacheFolder, "kiln.cache").getPath());
    }

    final byte[] shippedCachePath() { return shippedCache == null ? null : Native.encode(shippedCache.getPath()); }
}
