package kiln;

/** The type of a tensor's elements. Those of under 8 bits take a byte each. */
public enum Type {
    UNKNOWN(0, 0),
    FLOAT32(1, 4),
    UINT8(2, 1),
    INT8(3, 1),
    UINT16(4, 2),
    INT16(5, 2),
    INT32(6, 4),
    INT64(7, 8),
    STRING(8, 0),
    BOOL(9, 1),
    FLOAT16(10, 2),
    FLOAT64(11, 8),
    UINT32(12, 4),
    UINT64(13, 8),
    BFLOAT16(16, 2),
    FLOAT8_E4M3FN(17, 1),
    FLOAT8_E4M3FNUZ(18, 1),
    FLOAT8_E5M2(19, 1),
    FLOAT8_E5M2FNUZ(20, 1),
    UINT4(21, 1),
    INT4(22, 1),
    FLOAT4_E2M1(23, 1),
    FLOAT8_E8M0(24, 1),
    UINT2(25, 1),
    INT2(26, 1);

    /** As in ONNX. */
    final int number;
    private final int size;

    Type(int number, int size) {
        this.number = number;
        this.size = size;
    }

    /** Bytes for each element; 0 for a type that a buffer cannot hold. */
    public int getSize() { return size; }

    static Type of(int number) {
        for (Type type : values())
            if (type.number == number) return type;
        return UNKNOWN;
    }
}
