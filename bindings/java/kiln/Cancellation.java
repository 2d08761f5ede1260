package kiln;

/** A request to stop, for the runs that are given it. */
public final class Cancellation extends Resource {
    public Cancellation() { super(Native.createCancellation(), Native::releaseCancellation); }

    /** Its runs soon throw CancellationException, and so do any that begin later. It may be called after close(). */
    public void cancel() { handle.unlessFreed(Native::setCancellation); }
}
