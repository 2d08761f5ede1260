<?xml version="1.0" encoding="utf-8"?>
<manifest xmlns:android="http://schemas.android.com/apk/res/android" package="kiln.android">
    <uses-sdk android:minSdkVersion="28" />
    <application>
        <!-- From Android 12, an app sees the vendor's OpenCL only if it asks. -->
        <uses-native-library android:name="libOpenCL.so" android:required="false" />
        <uses-native-library android:name="libOpenCL-pixel.so" android:required="false" />
        <uses-native-library android:name="libGLES_mali.so" android:required="false" />
        <uses-native-library android:name="libPVROCL.so" android:required="false" />
    </application>
</manifest>
