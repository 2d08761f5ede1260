package kiln;

/** A failure, with the engine's message. A cancelled call throws java.util.concurrent.CancellationException instead. */
public final class KilnException extends RuntimeException {
    private static final long serialVersionUID = 1;

    /** As {@code kiln_status} in the C API, and in its order. */
    public enum Status {
        INVALID_ARGUMENT,
        INVALID_FILE,
        UNSUPPORTED,
        UNAVAILABLE,
        OUT_OF_MEMORY,
        IO_ERROR,
        DEVICE_ERROR,
        CANCELLED,
        NOT_READY,
    }

    private final Status status;

    KilnException(Status status, String message) {
        super(message);
        this.status = status;
    }

    public Status getStatus() { return status; }

    static KilnException invalid(String message) { return new KilnException(Status.INVALID_ARGUMENT, message); }
}
